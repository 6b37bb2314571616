import itertools

from hypothesis import given
from hypothesis import strategies as st

from fastgpu_airflow.agent import layout
from fastgpu_airflow.agent.files import parents_of
from fastgpu_airflow.lifecycle.placement import Tree, place_outputs

paths = st.lists(st.sampled_from(["a", "b", "_nodes", "1", "_logs"]), min_size=1, max_size=3).map("/".join)
folders = st.dictionaries(paths, st.sampled_from("xy"), max_size=6).map(
    lambda files: {path: data for path, data in files.items() if files.keys().isdisjoint(parents_of(path))}
)


def placed(*nodes):
    tree = Tree()
    saved = {
        layout.output_key(rank, path): {"sha256": data}
        for rank, files in reversed(list(enumerate(nodes)))
        for path, data in files.items()
    }
    place_outputs(tree, saved)
    return {path: file.entry["sha256"] for path, file in tree.files.items()}


@given(st.lists(folders, min_size=1, max_size=4))
def test_every_file_is_kept_where_it_can_be_found_and_the_result_fits_on_a_disk(nodes):
    result = placed(*nodes)

    for rank, files in enumerate(nodes):
        for path, data in files.items():
            assert result.get(f"_nodes/{rank}/{path}", result.get(path)) == data
    assert result.keys().isdisjoint(itertools.chain.from_iterable(map(parents_of, result)))
    assert all(path.startswith("_nodes/") for path in result if layout.is_reserved(path))


def test_ranks_are_compared_as_numbers():
    nodes = [{}, {}, {"x": "two"}, *[{}] * 7, {"x": "ten"}]

    assert placed(*nodes) == {"x": "two", "_nodes/10/x": "ten"}
