"""Building updates, and sending them at once.

write.py       the plan of a write, and the guard of a conditional write
commit.py      sending a plan to its owner and to its side documents
replacing.py   the updates behind `set`, `erase` and `clear`
upkeep.py      deciding when a write also archives
contention.py  how long a conditional write waits for other writers
"""
