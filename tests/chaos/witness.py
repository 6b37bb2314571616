"""The job of a chaos run, and the server that drives it and so knows what really happened."""

import socket
import socketserver
import threading
import time
from collections import defaultdict
from contextlib import suppress

STEPS = 3

# Each rank holds one connection for as long as it lives, and works in lockstep with the others.
JOB = r"""(cd "$FASTGPU_INPUT_DIR/data"; sha256sum --quiet --check sums)
exec 3<>/dev/tcp/127.0.0.1/$WITNESS_PORT
rank=$FASTGPU_NODE_RANK; cd "$FASTGPU_CHECKPOINT_DIR"; shopt -s nullglob
restored=; for shard in step-*/*; do restored+=" $shard=$(<$shard)"; done
echo "$rank $FASTGPU_ATTEMPT $FASTGPU_NODE_IPS $(<$FASTGPU_INPUT_DIR/data/seed) $restored" >&3
while read -r verb step <&3; do
  [ $verb = step ] || { echo "$verb" | tr _ ' '; exit $step; }
  printf "part $rank $step\n%20000s" > "$FASTGPU_OUTPUT_DIR/part-$rank-$step"
  mkdir -p step-$step; echo "$step" > step-$step/rank$rank; rm -rf step-$((step - 1))
  echo done >&3
done
exit 9
"""


def part(rank, step):
    return f"part {rank} {step}\n{'':20000}".encode()


class Witness(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, nodes, pause, on_step):
        super().__init__(("127.0.0.1", 0), _Rank)
        self.nodes, self.pause, self.on_step = nodes, pause, on_step
        #: The step at which the last rank exits 7, if any.
        self.fails_at = None
        self._admitting = threading.Lock()
        self.violations = []
        self.reset()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def reset(self):
        """A run that is repeated from scratch numbers its attempts from 1 again."""
        self.attempts = defaultdict(dict)
        #: (node address, rank, step) for each output file that a rank said it had written.
        self.written = set()

    @property
    def has_succeeded(self):
        done = ([rank.told_to_succeed for rank in ranks.values()] for ranks in self.attempts.values())
        return any(len(ranks) == self.nodes and all(ranks) for ranks in done)

    def admit(self, rank):
        with self._admitting:
            if rank.rank in self.attempts[rank.attempt]:
                self.violations.append(f"duplicate: rank {rank.rank} of attempt {rank.attempt} started twice")
            for ranks in self.attempts.values():
                for other in ranks.values():
                    if other.attempt != rank.attempt and other.is_alive():
                        self.violations.append(
                            f"duplicate: attempts {other.attempt} and {rank.attempt} overlap"
                        )
            self.attempts[rank.attempt][rank.rank] = rank

    def check_restored(self, rank):
        """Every step folder that a rank is given must be whole, and the same as its peers'."""
        whole = {f"step-{s}/rank{r}={s}" for s in rank.restored_steps for r in range(self.nodes)}
        peers = {frozenset(peer.restored) for peer in self.attempts[rank.attempt].values()}
        if len(peers) > 1 or rank.restored != whole:
            self.violations.append(f"loss: attempt {rank.attempt} resumed from {sorted(map(sorted, peers))}")


class _Rank(socketserver.StreamRequestHandler):
    told_to_succeed, step, ended = False, 0, False

    def handle(self):
        witness = self.server
        hello = self.rfile.readline().decode().split()
        if len(hello) < 4:
            return
        self.rank, self.attempt, self.restored = int(hello[0]), int(hello[1]), set(hello[4:])
        self.address = hello[2].split(",")[self.rank]
        self.restored_steps = {int(shard.partition("/")[0][5:]) for shard in self.restored}
        self.step = max(self.restored_steps, default=0)
        self.peers = witness.attempts[self.attempt]
        witness.admit(self)
        try:
            with suppress(OSError):
                self._say(*self._train(witness))
                self.rfile.read()
        finally:
            self.ended = True

    def is_alive(self):
        with suppress(OSError, ValueError):
            return not self.ended and _is_open(self.connection)
        return False

    def _train(self, witness):
        while self._all_reach_my_step(witness):
            witness.check_restored(self)
            if self.step == STEPS:
                self.told_to_succeed = True
                return "finished", 0
            if self.step + 1 == witness.fails_at and self.rank == witness.nodes - 1:
                return "a_bug", 7
            time.sleep(witness.pause)
            self._say("step", self.step + 1)
            if not self.rfile.readline():
                break
            witness.written.add((self.address, self.rank, self.step + 1))
            self.step += 1
            if self.rank == 0:
                witness.on_step(self.step)
        return "Connection_closed_by_peer", 1

    def _all_reach_my_step(self, witness):
        while all(peer.is_alive() or peer.told_to_succeed for peer in list(self.peers.values())):
            if len(self.peers) == witness.nodes and all(p.step >= self.step for p in self.peers.values()):
                return True
            time.sleep(0.01)
        return False

    def _say(self, verb, number):
        self.wfile.write(f"{verb} {number}\n".encode())


def _is_open(connection):
    try:
        return bool(connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except BlockingIOError:
        return True
