"""One filling of a folder, as this node's part in the cluster's.

Every node gets the same batches of items and deals their pieces out in the same way among the `seeds`. It
fetches its own hand from the store and each other hand from that node, or from the store if that fails. So a
byte leaves the store once, and once the last batch is here no controller is needed.
"""

from __future__ import annotations

import queue
import threading
from collections import Counter, deque
from contextlib import closing, suppress
from functools import partial
from typing import Callable

from . import web
from .fetchers import Fetchers
from .folder import Folder
from .peers import Peer
from .pieces import Dealer, Piece, cut, unpack
from .sources import Relay, open_range
from .wire import AgentError, Json

_TRIES = 3
# Packed batches that may wait here, and pieces that may be under way.
_BACKLOG = 64
_WINDOW = 4000
# For dealing: a request is as much work as this many bytes.
_REQUEST_BYTES = 64 << 10


class Fill:
    """Of its `terms`, `key` names what is being delivered, and `id` this one try."""

    def __init__(self, folder: Folder, terms: Json, rank: int, relay: Relay, retry: float) -> None:
        self.terms = terms
        self._folder, self._rank, self._relay, self._retry = folder, rank, relay, retry
        self.bytes_fetched = 0
        self._changed = threading.Condition()
        self._error: Exception | None = None
        self._batches: deque[str] = deque()
        self._fed = self._planned = 0
        self._is_fed = False
        self._cards: list[Json] | None = None
        #: Each piece under way, and the rank from which it is to come. This node's own stands for the store.
        self._pending: dict[tuple[str, int], tuple[Piece, int]] = {}
        self._awaited: Counter[tuple[str, int]] = Counter()
        self._damaged: Counter[str] = Counter()
        self._for_peer: dict[int, queue.SimpleQueue[tuple[int, list[Piece]] | None]] = {
            seed: queue.SimpleQueue() for seed in terms["seeds"] if seed != rank
        }
        self._pullers = [
            threading.Thread(target=self._guarded, args=(self._pull_from, seed), daemon=True)
            for seed in self._for_peer
        ]
        self._fetchers = Fetchers(len(terms["seeds"]), partial(self._guarded, self._fetch))

    @property
    def is_briefed(self) -> bool:
        """Whether it has all that a controller has to tell it, and has not failed."""
        return self._is_fed and (self._cards is not None or not self._for_peer) and self._error is None

    def feed(self, number: int, batch: str, last: bool) -> bool:
        """False once the fill has failed."""
        with self._changed:
            self._changed.wait_for(lambda: self._error or len(self._batches) < _BACKLOG)
            if number == self._fed:
                self._batches.append(batch)
                self._fed, self._is_fed = number + 1, last
                self._changed.notify_all()
            return self._error is None

    def meet(self, cards: list[Json]) -> None:
        with self._changed:
            self._cards = cards
            self._changed.notify_all()

    def fail(self, error: Exception) -> None:
        with self._changed:
            self._error = self._error or error
            self._changed.notify_all()

    def run(self) -> None:
        """Returns or raises once nothing more is being written."""
        for puller in self._pullers:
            puller.start()
        self._guarded(self._plan)
        self.meet(self._cards or [])
        for orders in self._for_peer.values():
            orders.put(None)
        for puller in self._pullers:
            puller.join()
        self._fetchers.finish()
        self._guarded(self._folder.flush)
        self._raise_if_failed()

    def await_piece(self, batch: int, name: tuple[str, int], beat: Callable[[], None]) -> None:
        """Until the store has delivered it, if it is going to. Never for a peer, which could wait for us."""

        def is_settled() -> bool:
            if self._planned <= batch:
                return self._error is not None or (self._is_fed and self._planned == self._fed)
            return self._error is not None or self._pending.get(name, (None, None))[1] != self._rank

        while not is_settled():
            beat()
            with self._changed:
                self._awaited[name] += 1
                self._changed.wait_for(is_settled, 1)
                self._awaited -= Counter([name])

    def _plan(self) -> None:
        dealer = Dealer(self.terms["seeds"])
        while not (self._is_fed and self._planned == self._fed):
            with self._changed:
                self._wait(lambda: self._batches and len(self._pending) <= _WINDOW)
                batch = self._batches.popleft()
                last = self._is_fed and not self._batches
            hands = self._deal(unpack(batch), dealer)
            if last:
                self._folder.prune()
            else:
                self._folder.make_space(partial(self._bytes_to_come, hands))
            with self._changed:
                for seed, hand in hands.items():
                    # Peers are served in order, so a large piece would hold up the small ones behind it.
                    self._assign(sorted(hand, key=lambda piece: piece.length or 0), seed)
                self._planned += 1
                self._changed.notify_all()
        with self._changed:
            self._wait(lambda: not self._pending)

    def _deal(self, items: list[Json], dealer: Dealer) -> dict[int, list[Piece]]:
        hands: dict[int, list[Piece]] = {}
        for item in items:
            if item.get("rank", self._rank) == self._rank:
                pieces = cut(item)
                # All pieces are dealt, missing or not, so that all nodes deal alike.
                seeds = [dealer.deal(_REQUEST_BYTES + (piece.length or 0)) for piece in pieces]
                for piece in self._folder.missing(item, pieces):
                    seed = self._rank if piece.length == 0 else seeds[piece.number]
                    hands.setdefault(seed, []).append(piece)
        return hands

    def _bytes_to_come(self, hands: dict[int, list[Piece]]) -> int:
        with self._changed:
            under_way = [piece for piece, _ in self._pending.values()]
        return sum(piece.length or 0 for pieces in (under_way, *hands.values()) for piece in pieces)

    def _assign(self, pieces: list[Piece], seed: int) -> None:
        self._pending.update((piece.name, (piece, seed)) for piece in pieces)
        if seed != self._rank:
            self._for_peer[seed].put((self._planned, pieces))
            return
        for piece in pieces:
            self._fetchers.add(piece)

    def _fetch(self, piece: Piece) -> None:
        def copy() -> bool:
            self._raise_if_failed()
            source = piece.item["sources"][piece.source]
            with open_range(source, piece.offset, piece.length, self._relay) as stream:
                return self._folder.write(piece, stream)

        try:
            self._arrived(piece, web.retrying(copy, self._retry))
        except web.ExpiredError:
            raise
        except (AgentError, OSError, EOFError) as error:
            raise AgentError(f"{piece.item['path']!r}: {error}", web.is_hopeless(error)) from None

    def _pull_from(self, seed: int) -> None:
        """Whatever that node lacks comes from the store, and so does all the rest once it has failed."""
        with self._changed:
            self._wait(lambda: self._cards is not None)
        if not self._cards:  # Nothing was missing.
            return
        with closing(Peer(self._cards[seed], self._raise_if_failed)) as peer:
            for batch, pieces in iter(self._for_peer[seed].get, None):
                request = {**self.terms, "batch": batch}
                left = deque(pieces)
                with suppress(OSError, AgentError), peer.pulling(request, pieces) as streams:
                    for stream in streams:
                        self._raise_if_failed()
                        if stream:
                            self._arrived(left[0], self._folder.write(left[0], stream))
                        else:
                            self._turn_to_store([left[0]])
                        left.popleft()
                self._turn_to_store(list(left))

    def _turn_to_store(self, pieces: list[Piece]) -> None:
        with self._changed:
            self._assign(pieces, self._rank)

    def _arrived(self, piece: Piece, intact: bool) -> None:
        path = piece.item["path"]
        again = [] if intact else self._folder.missing(piece.item, cut(piece.item))
        with self._changed:
            self.bytes_fetched += piece.length or 0
            # Unless the file has proved damaged meanwhile, and the piece has been asked for again.
            if self._pending.get(piece.name, [None])[0] is piece:
                del self._pending[piece.name]
            if again:
                self._damaged[path] += 1
                self._assign(again, self._rank)
                if self._damaged[path] == _TRIES:
                    self.fail(AgentError(f"{path!r} arrived with a wrong checksum {_TRIES} times", True))
            # Waking every thread for every small file would take longer than fetching it.
            if len(self._pending) in (0, _WINDOW) or piece.name in self._awaited:
                self._changed.notify_all()

    def _wait(self, condition: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: self._error or condition())
        self._raise_if_failed()

    def _raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def _guarded(self, action: Callable[..., None], *arguments: object) -> None:
        try:
            action(*arguments)
        except Exception as error:  # noqa: BLE001 - even a bug must reach the controller
            self.fail(error)
