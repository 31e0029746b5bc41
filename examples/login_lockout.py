"""Allow three login attempts a day, however many arrive at once."""

from concurrent.futures import ThreadPoolExecutor

from demo_server import connected
from mongoengine import Document

from mongoengine_tracking import Tracking, track

ATTEMPTS_PER_DAY = 3


class User(Tracking, Document):
    meta = {"collection": "example_users"}
    login_attempts = track(timezone="UTC")


def may_try_password(user_id):
    # `consume` checks the limit and counts the attempt in one update. Reading the count and then
    # adding to it would let all the requests that arrive together through.
    return bool(User.login_attempts.of(user_id).consume(day=ATTEMPTS_PER_DAY))


if __name__ == "__main__":
    with connected(User), ThreadPoolExecutor(20) as pool:
        user = User().save()
        allowed = list(pool.map(may_try_password, [user.pk] * 20))
        print(f"{sum(allowed)} of {len(allowed)} racing attempts got through")
