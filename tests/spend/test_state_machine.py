"""Seeded histories around a month's end, in which starts and serves run at once and are killed."""

import itertools
import os
import random
import threading
from contextlib import suppress
from dataclasses import replace

import pytest

from provisioner import backends
from provisioner.backends.ec2 import declaration as ec2
from provisioner.lifecycle.spend import budget
from provisioner.model.spend import Month
from provisioner.runtime.threads import gather
from provisioner.sandbox import Boot
from tests.rig.books import PRICES, books_of, go_to, true_cost
from tests.rig.killing import Fuse, Fused, Killed
from tests.rig.scene import OWN_JOB, Scene, shards
from tests.rig.steps import entry

pytestmark = pytest.mark.slow

BUDGET = 25
BOOTS = [
    Boot(online_after_s=20),
    Boot(online_after_s=20, unlisted_for_s=40),
    Boot(online_after_s=None, dies_after_s=30, state_reason="Server.SpotInstanceTermination"),
    Boot(online_after_s=20, dies_after_s=200, state_reason="Server.SpotInstanceTermination"),
]


class History:
    def __init__(self, steps, monkeypatch, seed):
        self.steps, self.sandbox, self.random = steps, steps.sandbox, random.Random(seed)
        sandbox = self.sandbox
        sandbox.ec2.prices |= PRICES
        self.month = go_to(sandbox, -self.random.uniform(0.5, 2) / 24)
        self.scene, self.runs = Scene(steps), itertools.count(500)
        sandbox.machines.next = self.random.choices(BOOTS, [6, 2, 1, 1], k=200)
        self.scene.when(self.end_what_has_expired, lambda: None)
        self.kills, self._fuses, self._lock = True, {}, threading.Lock()
        kind = replace(backends.KINDS["ec2"], open=lambda wiring: self.fused(sandbox.ec2, wiring))
        monkeypatch.setitem(backends.KINDS, "ec2", kind)
        monkeypatch.setattr(ec2, "open_store", lambda wiring: self.fused(sandbox.s3, wiring))

    def fused(self, service, wiring):
        """Each process has its own fuse, and half of them blow."""
        with self._lock:
            calls, last = itertools.count(), self.random.randint(1, 30)
            is_doomed = self.kills and self.random.random() < 0.5
            new = (wiring, Fuse(lambda: is_doomed and next(calls) >= last))
            return Fused(
                service, self._fuses.setdefault(id(wiring), new)[1], self.sandbox.github.lock
            )

    def end_what_has_expired(self):
        """Every machine's kernel has hung, so only the stack's function ends it, at its latest."""
        self.scene._began_at = self.sandbox.clock.now()
        for machine in self.sandbox.ec2.running:
            if self.sandbox.clock.now() >= (due_at := machine.lease.expires.timestamp() + 900):
                machine.ended_at = due_at
                machine.end("Client.UserInitiatedShutdown")

    def listed(self, **keys):
        return entry(
            max_lifetime="20m", aws_spot=self.random.random() < 0.3, capacity_wait="2m", **keys
        )

    def act(self, what):
        run, given = next(self.runs), {"monthly_budget": str(BUDGET)}
        with suppress(Killed):
            if what == "serve":
                self.scene.submit(*shards(3, takes_s=self.random.choice([60, 400])), run_id=run)
                self.scene.dispatcher(self.listed(), **given)
            elif what == "reap":
                self.steps.reap()
            else:
                listed, env = (
                    self.listed(runs_on=f"own-{run}", count=2),
                    {"GITHUB_RUN_ID": str(run)},
                )
                self.steps.start(listed, env=env, **given)
                if what == "start and stop":
                    self.sandbox.clock.sleep(300)
                    self.steps.stop(listed, env=env)

    def play(self):
        """Returns what each of the two months truly cost."""
        for _ in range(10):
            gather(self.act, self.random.choices(["serve", "start", "start and stop", "reap"], k=4))
            for each in self.sandbox.github.jobs:
                if each.name == OWN_JOB.name and each.status != "completed":
                    self.scene.queue.finish(each, "failure")
            self.sandbox.clock.sleep(self.random.choice([0, 600, 1500]))
            self.sandbox.tick()
        self.sandbox.clock.sleep(3600)
        self.sandbox.tick()
        self.kills = False
        self.steps.reap()
        months = (Month.of(self.month.begins_at - 1), self.month)
        return {str(month): true_cost(self.sandbox, month) for month in months}


@pytest.mark.parametrize("seed", range(int(os.environ.get("STATE_MACHINE_SEEDS", 6))))
def test_the_true_cost_never_passes_the_budget(steps, sandbox, store, monkeypatch, seed):
    costs = History(steps, monkeypatch, seed).play()
    books = books_of(sandbox)
    assert 0 < max(costs.values()) <= BUDGET
    assert (books.reserved, sandbox.ec2.running) == ({}, [])
    for month, usd in costs.items():
        assert books.settled.get(month, 0) >= usd - 0.01


def test_the_same_history_would_pass_a_budget_that_refused_nothing(steps, store, monkeypatch):
    monkeypatch.setattr(budget, "_month_without_room", lambda books, charge: None)
    assert max(History(steps, monkeypatch, 0).play().values()) > BUDGET
