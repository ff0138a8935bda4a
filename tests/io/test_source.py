import json

import numpy as np
import pytest
from reading import counting_file, dense, drain, flat, numbers, read_all, sequences_of, sparse, text_file

from cntkpy import io
from cntkpy.io.batcher import Batcher
from cntkpy.io.corpus import ReadOptions
from cntkpy.io.timeline import Timeline
from cntkpy.io.walk import Shuffling

JAGGED = [5, 2, 7, 1, 3, 4, 1, 1, 6, 2, 3, 5] * 3
ORDERS = [{"randomize": False}, {"randomization_window_in_chunks": 3, "randomization_seed": 5}]
any_order = pytest.mark.parametrize("order", ORDERS)


def test_cntks_orders(tmp_path):
    source = io.MinibatchSource(counting_file(tmp_path, [1] * 10))
    assert numbers(source.next_minibatch(20)) == [4, 7, 3, 9, 1, 2, 8, 6, 5, 0, 1, 2, 8, 6, 5, 7, 0, 9, 3, 4]
    source = io.MinibatchSource(
        counting_file(tmp_path, [1] * 12, chunkSizeInBytes=48), randomization_window_in_chunks=2
    )
    assert numbers(source.next_minibatch(12)) == [0, 8, 7, 6, 1, 2, 5, 4, 3, 9, 11, 10]


def test_minibatch_data(tmp_path):
    text = "0 |x 1 2 |y 1:1\n0 |x 3 4\n1 |x 5 6 |y 0:2\n"
    source = io.MinibatchSource(text_file(tmp_path, text, {"x": dense(2), "y": sparse(3)}), randomize=False)
    minibatch = source.next_minibatch(3)
    x, y = minibatch[source.streams.x], minibatch[source["y"]]
    assert (x.shape, x.num_samples, x.num_sequences, len(x), x.is_sparse) == ((2, 2, 2), 3, 2, 2, False)
    assert (y.shape, y.number_of_samples, y.number_of_sequences, y.is_sparse) == ((2, 1, 3), 2, 2, True)
    assert x.end_of_sweep and y.sweep_end and x.mask.tolist() == [[2, 1], [2, 0]]
    assert x.asarray().dtype == np.float32 and np.asarray(x).tolist() == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]
    assert sequences_of(y) == [[[0, 1, 0]], [[2, 0, 0]]]
    assert source.is_infinite()


def test_an_input_map_picks_streams_and_serves_other_sources(tmp_path):
    deserializer = text_file(tmp_path, "|x 1 |y 2\n", {"x": dense(1), "y": dense(1)})
    first, second = io.MinibatchSource(deserializer), io.MinibatchSource(deserializer)
    minibatch = second.next_minibatch(1, {"a": first.streams.y, "b": first.streams.y})
    assert {key: data.asarray().item() for key, data in minibatch.items()} == {"a": 2, "b": 2}
    with pytest.raises(ValueError, match="input_map must map to this source's streams"):
        first.next_minibatch(1, {"a": "y"})
    assert first.current_position == {"minibatchSourcePosition": 0}


def test_kept_minibatches_stay_valid(tmp_path):
    source = io.MinibatchSource(counting_file(tmp_path, [1] * 60, chunkSizeInBytes=32), randomize=False, max_sweeps=2)
    kept = [source.next_minibatch(6, {"x": source.streams.x}) for _ in range(10)]
    kept.pop()["x"].data.samples.rows[:] = -1
    assert flat(drain(source, 7)) == list(range(60))
    del source
    assert flat(map(numbers, kept)) == list(range(54))


@any_order
def test_the_order_does_not_depend_on_sizes_or_on_seeking_back(tmp_path, order):
    source = io.MinibatchSource(counting_file(tmp_path, JAGGED, chunkSizeInBytes=150), max_sweeps=2, **order)
    expected = flat(drain(source, 1000))
    assert sorted(expected) == sorted(2 * list(range(sum(JAGGED))))
    source.current_position = {"minibatchSourcePosition": 0}
    found = []
    for size in [7, 9] * 40:
        state = source.get_checkpoint_state()
        source.next_minibatch(30)
        source.restore_from_checkpoint(state)
        found += numbers(source.next_minibatch(size))
    assert found == expected


def test_a_position_inside_a_sequence_moves_on(tmp_path):
    source = io.MinibatchSource(counting_file(tmp_path, [3, 2]), randomize=False)
    for position, expected in [(1, [3, 4]), (4, [0, 1, 2]), (5 * 10**15 + 3, [3, 4])]:
        source.restore_from_checkpoint({"minibatchSourcePosition": position})
        assert numbers(source.next_minibatch(1)) == expected


@any_order
@pytest.mark.parametrize("truncation_length", [0, 2])
@pytest.mark.parametrize("steps", [1, 4, 11])
def test_one_workers_checkpoint_restores_every_worker(tmp_path, order, truncation_length, steps):
    deserializer = counting_file(tmp_path, JAGGED[:-1], chunkSizeInBytes=150)

    def new_source():
        return io.MinibatchSource(deserializer, max_sweeps=3, truncation_length=truncation_length, **order)

    sources, seen = [new_source() for _ in range(3)], []
    for rank, source in enumerate(sources):
        warm = [] if truncation_length else numbers(source.next_minibatch(10))
        seen += warm * (rank == 0)
        seen += flat(numbers(source.get_next_minibatch(0, 14 + step // 3, 3, rank)) for step in range(steps))
    state = json.loads(json.dumps(sources[0].get_checkpoint_state()))
    for rank, source in enumerate(sources):
        restored = new_source()
        restored.restore_from_checkpoint(state)
        rest = drain(source, 12, 3, rank)
        assert drain(restored, 12, 3, rank) == rest
        seen += flat(rest)
    assert sorted(seen) == sorted(3 * list(range(sum(JAGGED[:-1]))))


def test_an_error_does_not_move_the_source(tmp_path):
    source = io.MinibatchSource(text_file(tmp_path, "|x 1\n|x 2\n|x ?\n", chunkSizeInBytes=1), randomize=False)
    for _ in range(2):
        with pytest.raises(io.DataError, match="line 3"):
            source.next_minibatch(3)
    assert numbers(source.next_minibatch(2)) == [1, 2]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"max_samples": 5, "max_sweeps": 1}, ValueError, "not both"),
        ({"max_samples": 0}, ValueError, "max_samples must be at least 1"),
        ({"max_sweeps": 1.5}, TypeError, "max_sweeps must be a whole number"),
        ({"randomization_window_in_chunks": 2, "randomization_window_in_samples": 9}, ValueError, "not both"),
        ({"frame_mode": True, "truncation_length": 2}, ValueError, "exclude each other"),
        ({"frame_mode": True}, io.DataError, "frame_mode needs sequences of one sample"),
        ({"deserializers": "data.ctf"}, TypeError, "expected a deserializer"),
        ({"deserializers": []}, ValueError, "at least one deserializer"),
    ],
)
def test_bad_settings(tmp_path, settings, error, message):
    with pytest.raises(error, match=message):
        io.MinibatchSource(**{"deserializers": counting_file(tmp_path, [2])} | settings)


@pytest.mark.parametrize(
    ("size", "workers", "rank", "message"),
    [(0, 1, 0, "at least 1"), (2**31, 1, 0, "at most"), (4, 2, 2, "no partition 2 among 2"), (4, 0, 0, "at least 1")],
)
def test_bad_requests(tmp_path, size, workers, rank, message):
    with pytest.raises(ValueError, match=message):
        io.MinibatchSource(counting_file(tmp_path, [2])).next_minibatch(size, None, None, workers, rank)


def test_sizes_as_scripts_write_them(tmp_path):
    source = io.MinibatchSource(counting_file(tmp_path, [1] * 9), max_samples=8.0, randomize=False)
    found = [numbers(source.next_minibatch(size)) for size in (np.int32(2), 3.0, 2**63)]
    assert found == [[0, 1], [2, 3, 4], [5, 6, 7]] and not source.is_infinite()


def test_epochs_stop_at_sweep_ends_and_workers_can_walk_together(tmp_path):
    corpus = counting_file(tmp_path, JAGGED, chunkSizeInBytes=150).open(ReadOptions())

    def epoch(workers, rank):
        batcher = Batcher(Timeline(corpus, Shuffling(3)), cross_sweeps=False, together=True)
        batcher.seek(100)
        batcher.timeline.limit = 200
        return [(batch[1].tolist(), batch[2]) for batch in iter(lambda: batcher.next(11, workers, rank), None)]

    alone, shared = epoch(1, 0), [epoch(3, rank) for rank in range(3)]
    assert sum(ends for _, ends in alone) == 1 and any(not own for own, _ in shared[0])
    for (sequences, ends), *parts in zip(alone, *shared, strict=True):
        assert sorted(flat(own for own, _ in parts)) == sorted(sequences)
        assert {flag for _, flag in parts} == {ends}


class TestTruncation:
    def test_lanes_and_carried_state(self, tmp_path):
        deserializer = counting_file(tmp_path, JAGGED[:5])
        source = io.MinibatchSource(deserializer, truncation_length=3, randomize=False, max_sweeps=1)
        steps = [each[source["x"]] for each in iter(lambda: source.next_minibatch(7), {})]
        assert [[np.ravel(piece).tolist() for piece in sequences_of(data)] for data in steps] == [
            [[0, 1, 2], [5, 6], [7]],
            [[3, 4], [14], [8, 9, 10]],
            [[15, 16, 17], [11, 12, 13]],
        ]
        assert [data.data.samples.continues.tolist() for data in steps] == [[-1, -1, -1], [0, -1, 2], [-1, 2]]
        assert [data.sweep_end for data in steps] == [False, False, True]

    @any_order
    def test_restoring_and_resizing_lose_nothing(self, tmp_path, order):
        deserializer, found = counting_file(tmp_path, JAGGED, chunkSizeInBytes=150), []
        state = {"minibatchSourcePosition": 0}
        for sizes in [(12, 3), (6, 15, 3)] * 10:
            source = io.MinibatchSource(deserializer, truncation_length=3, max_sweeps=1, **order)
            source.restore_from_checkpoint(state)
            previous = []
            for size in sizes:
                for data in source.next_minibatch(size).values():
                    pieces = [np.ravel(piece).tolist() for piece in sequences_of(data)]
                    for piece, earlier in zip(pieces, data.data.samples.continues, strict=True):
                        assert earlier < 0 or previous[earlier][-1] == piece[0] - 1
                    found += flat(previous := pieces)
            state = source.get_checkpoint_state()
        assert sorted(found) == list(range(sum(JAGGED)))

    @pytest.mark.filterwarnings("ignore::cntkpy.io.DataWarning")
    def test_state_is_carried_past_dropped_sequences(self, tmp_path):
        text = "0 |x ?\n" * 4 + "".join(f"1 |x {n}\n" for n in range(4))
        source = io.MinibatchSource(text_file(tmp_path, text), truncation_length=2, randomize=False, max_errors=1)
        steps = [source.next_minibatch(4) for _ in range(2)]
        assert list(map(numbers, steps)) == [[0, 1], [2, 3]]
        assert steps[1][source["x"]].data.samples.continues.tolist() == [0]

    @pytest.mark.parametrize("sized", [False, True])
    def test_streams_must_be_equally_long(self, tmp_path, sized):
        streams = {"x": dense(1), "y": sparse(1, defines_mb_size=sized)}
        source = io.MinibatchSource(text_file(tmp_path, "0 |x 1 |y\n0 |x 2\n", streams), truncation_length=2)
        with pytest.raises(io.DataError, match="truncation needs streams of equal length"):
            source.next_minibatch(2)

    def test_each_worker_needs_a_lane(self, tmp_path):
        with pytest.raises(ValueError, match="make 2 parallel sequences"):
            io.MinibatchSource(counting_file(tmp_path, [9]), truncation_length=3).get_next_minibatch(0, 7, 3, 0)


class TestJoins:
    @staticmethod
    def pair(folder, first, second):
        return [text_file(folder, first, name="a"), text_file(folder, second, {"y": dense(1)}, "b", chunkSizeInBytes=1)]

    def test_by_key_in_the_first_order(self, tmp_path):
        joined = self.pair(tmp_path, "9 |x 1\n3 |x 2\n", "3 |y 20\n3 |y 21\n9 |y 10\n")
        assert read_all(joined) == {"x": [[[1]], [[2]]], "y": [[[10]], [[20], [21]]]}
        assert numbers(io.MinibatchSource(joined, randomize=False).next_minibatch(2)) == [1]

    def test_blank_lines_do_not_shift_keys(self, tmp_path):
        joined = self.pair(tmp_path, "\n|x 1\n\n|# note\n|x 2\n", "|y 10\n|y 20\n")
        assert read_all(joined) == {"x": [[[1]], [[2]]], "y": [[[10]], [[20]]]}

    def test_dropped_keys_are_reported(self, tmp_path):
        with pytest.warns(io.DataWarning, match=r"1 of 2 from .*a \(keys 2\); 1 of 2 from .*b \(keys 0\)"):
            assert read_all(self.pair(tmp_path, "1 |x 1\n2 |x 2\n", "|y 1\n|y 2\n")) == {"x": [[[1]]], "y": [[[2]]]}

    @pytest.mark.parametrize(
        ("second", "message"), [("0 |y 1\n1 |y 2\n0 |y 3\n", "b: .*reused: 0"), ("5 |y 1\n", "no key in common")]
    )
    def test_bad_keys(self, tmp_path, second, message):
        with pytest.raises(io.DataError, match=message):
            io.MinibatchSource(self.pair(tmp_path, "0 |x 1\n", second))

    def test_names_must_differ(self, tmp_path):
        with pytest.raises(ValueError, match="different names"):
            io.MinibatchSource([counting_file(tmp_path, [1])] * 2)
