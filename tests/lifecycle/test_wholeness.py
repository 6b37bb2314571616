from hypothesis import given
from hypothesis import strategies as st

from fastgpu_airflow.lifecycle.wholeness import common_rests, lacks_marker, looks_unfinished, without_remains


def rest(since, until, needed=2):
    return {"since": since, "until": until, "needed": needed}


def files(*paths, written=0):
    return {path: {"written": written} for path in paths}


def test_nodes_that_rest_at_different_times_have_no_common_rest():
    assert list(common_rests([[rest(0, 10)], [rest(9, 20)]])) == []


def test_a_node_that_has_ended_does_not_hold_up_the_others():
    ended, working = [rest(5, 1e12, needed=0)], [rest(0, 3), rest(10, 20), rest(30, 40)]
    assert [found.since for found in common_rests([ended, working])] == [10, 30]


def test_a_node_with_no_ledger_vouches_for_nothing():
    assert list(common_rests([[rest(0, 100)], []])) == []


ledgers = st.lists(st.integers(0, 60), unique=True, max_size=8).map(
    lambda times: [rest(a, b) for a, b in zip(sorted(times)[::2], sorted(times)[1::2], strict=False)]
)


@given(st.lists(ledgers, min_size=1, max_size=3))
def test_common_rests_are_exactly_the_long_enough_overlaps(nodes):
    def all_rest_from(start):
        return all(any(r["since"] <= start and start + 2 <= r["until"] for r in ledger) for ledger in nodes)

    starts = {row["since"] for ledger in nodes for row in ledger}
    assert [found.since for found in common_rests(nodes)] == sorted(filter(all_rest_from, starts))


def test_distributed_checkpoint_shards_need_their_metadata():
    shards = [files("step-1/__0_0.distcp"), files("step-1/__1_0.distcp")]
    assert lacks_marker(shards)
    assert not lacks_marker([{**shards[0], **files("step-1/.metadata")}, shards[1]])


def test_shards_of_a_checkpoint_that_rank_0_has_deleted_are_dropped_but_not_those_of_a_newer_one():
    whole = [files("step-10/.metadata", "step-10/__0_0.distcp"), files("step-10/__1_0.distcp")]
    assert without_remains([whole[0], {**whole[1], **files("step-9/__1_0.distcp")}]) == whole
    assert lacks_marker(without_remains([whole[0], {**whole[1], **files("step-11/__1_0.distcp")}]))


def test_a_trainer_folder_needs_its_state_but_the_final_model_does_not():
    assert lacks_marker([files("checkpoint-5/model.safetensors", "checkpoint-5/training_args.bin")])
    assert not lacks_marker([files("checkpoint-5/training_args.bin", "checkpoint-5/trainer_state.json")])
    assert not lacks_marker([files("model.safetensors", "training_args.bin")])


def test_a_shard_that_one_node_has_not_rewritten_is_unfinished():
    before = [files("rank0.pt"), files("rank1.pt")]
    assert looks_unfinished([files("rank0.pt", written=1), files("rank1.pt")], before)
    assert not looks_unfinished([files("rank0.pt", written=1), files("rank1.pt", written=1)], before)


def test_a_node_that_never_saves_is_not_waited_for():
    assert not looks_unfinished([files("epoch-2.pt", written=1), {}], [files("epoch-1.pt"), {}])


def test_a_first_save_waits_for_an_idle_node_only_if_its_names_say_that_it_is_sharded():
    assert looks_unfinished([files("step-1/rank0.pt"), {}], [])
    assert not looks_unfinished([files("step-1/rank0.pt"), files("step-1/rank1.pt")], [])
    assert not looks_unfinished([files("epoch-1.pt", "mp_rank_00_model_states.pt"), {}], [])


def test_a_numbered_folder_must_hold_what_an_earlier_one_did():
    before = [files("run1/step-10/model.pt", "run1/step-10/optimizer.pt")]
    assert looks_unfinished([{**before[0], **files("run1/step-20/model.pt")}], before)
    assert not looks_unfinished([files("run1/step-20/model.pt", "run1/step-20/optimizer.pt")], before)


def test_a_file_that_is_saved_only_sometimes_is_not_waited_for():
    before = [files("last.pt", "best.pt")]
    assert not looks_unfinished([{**before[0], **files("last.pt", written=1)}], before)
