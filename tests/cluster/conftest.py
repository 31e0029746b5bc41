"""Replica sets and a sharded cluster, on loopback."""

import shutil
from contextlib import ExitStack

import pytest

from tests.support.servers import mongod, wait_until


class ReplicaSet:
    def __init__(self, stack, folder, name, size, *flags):
        self.name = name
        flags = "--replSet", name, "--oplogSize", "64", *flags
        self.members = [stack.enter_context(mongod(folder, *flags)) for _ in range(size)]
        self.hosts = ",".join(member.address for member in self.members)

    def initiate(self):
        for member in self.members:
            member.wait()
        members = [{"_id": n, "host": member.address} for n, member in enumerate(self.members)]
        config = {"_id": self.name, "members": members, "settings": {"electionTimeoutMillis": 4000}}
        self.members[0].admin("replSetInitiate", config)

    def primary(self):
        return wait_until(
            lambda: next((m for m in self.members if m.hello().get("isWritablePrimary")), None)
        )


@pytest.fixture(scope="module")
def stack():
    """Stops a module's servers when it is done, so that only one cluster runs at a time."""
    assert shutil.which("mongos"), "The cluster suite needs mongod and mongos on PATH"
    with ExitStack() as servers:
        yield servers


@pytest.fixture(scope="module")
def standalone(stack, tmp_path_factory):
    server = stack.enter_context(mongod(tmp_path_factory.mktemp("standalone")))
    server.wait()
    return server


@pytest.fixture(scope="module")
def replica_set(stack, tmp_path_factory):
    members = ReplicaSet(stack, tmp_path_factory.mktemp("replica_set"), "trio", 3)
    members.initiate()
    members.primary()
    return members


@pytest.fixture(scope="module")
def lone_primary(stack, tmp_path_factory):
    """A replica set of one, which has transactions and retries, and starts sooner."""
    members = ReplicaSet(stack, tmp_path_factory.mktemp("lone_primary"), "solo", 1)
    members.initiate()
    return members.primary()


@pytest.fixture(scope="module")
def cluster(stack, tmp_path_factory):
    """A `mongos`, and its two shards. The first has three members, so that it can fail over."""
    folder = tmp_path_factory.mktemp("cluster")
    config = ReplicaSet(stack, folder, "config", 1, "--configsvr")
    shards = [ReplicaSet(stack, folder, name, n, "--shardsvr") for name, n in (("a", 3), ("b", 1))]
    router = mongod(folder, "--configdb", f"config/{config.hosts}", program="mongos")
    for members in (config, *shards):
        members.initiate()
    router = stack.enter_context(router)
    router.wait()
    for shard in shards:
        shard.primary()
        router.admin("addShard", f"{shard.name}/{shard.hosts}")
    return router, shards
