import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgpu_airflow.agent.pieces import size_of
from fastgpu_airflow.lifecycle.batches import sharded
from fastgpu_airflow.specs.errors import ConfigError
from fastgpu_airflow.specs.input import Input
from fastgpu_airflow.stores.gitignore import matcher
from tests.transfers import open_harness, result, tar

LIST = """cd $FASTGPU_INPUT_DIR/data
echo $(find -type f | cut -c3- | sort) > $FASTGPU_OUTPUT_DIR/$FASTGPU_NODE_RANK"""


def listed(harness):
    return [text.decode().split() for _, text in sorted(result(harness).items())]


@given(st.lists(st.integers(0, 10**9), max_size=60), st.integers(1, 9))
def test_shards_differ_by_no_more_than_the_smallest_file_of_the_fullest(sizes, nodes):
    items = list(sharded(iter([{"sources": [{"size": size}]} for size in sizes]), nodes))

    shards = sorted(([size_of(i) for i in items if i["rank"] == rank] for rank in range(nodes)), key=sum)

    assert [size_of(item) for item in items] == sizes
    assert sum(shards[-1]) - sum(shards[0]) <= min(filter(None, shards[-1]), default=0)
    assert all(shards) == (len(sizes) >= nodes)


async def test_each_node_gets_its_own_shard_and_a_replacement_the_same_one(local):
    local.write({"data/a": "x" * 4, **{f"data/{name}": "x" for name in "bcde"}})
    run = local.describe(LIST, inputs={"data": {"location": "data", "shard": True}})
    await local.step("stage", run)
    async with local.controller.session(run) as session:
        await session.delete((await session.fleet.nodes())[1:])
    local.write({"data/added": "x" * 9})

    await local.whole(run)

    assert listed(local) == [["a"], list("bcde")]


@pytest.mark.parametrize(
    ("pattern", "matches", "others"),
    [
        ("*.jpg", ["a.jpg", "x/y/a.jpg"], ["a.jpeg", "a.JPG", "ajpg"]),
        ("train", ["train", "train/a", "x/train/a"], ["training/a"]),
        ("train/", ["train/a", "x/train/a"], ["train"]),
        ("./train/", ["train/a"], ["x/train/a"]),
        ("train/*.jpg", ["train/a.jpg"], ["train/x/a.jpg", "x/train/a.jpg"]),
        ("train/**/*.jpg", ["train/a.jpg", "train/x/y/a.jpg"], ["a.jpg"]),
        ("part-0[0-4]*", ["part-03.tar"], ["part-05.tar"]),
        ("数据/*", ["数据/a\nb"], ["a"]),
    ],
)
def test_patterns_are_those_of_gitignore(pattern, matches, others):
    assert list(filter(matcher(["unrelated", pattern]), matches + others)) == matches


@pytest.mark.parametrize(
    "pattern",
    [
        "*.{jpg,png}",
        "train\\*.jpg",
        "!keep",
        "oss://b/x",
        "../x",
        "./",
        "*.txt, !keep.txt",
        "*.jpg *.png",
        "a/ b/",
        "a.csv b.csv",
    ],
)
def test_a_pattern_that_could_match_nothing_is_refused(pattern):
    with pytest.raises(ConfigError, match=r"Input\.exclude: "):
        Input(location="data", exclude=pattern)


@pytest.mark.parametrize(
    ("written", "patterns"),
    [
        ("test set/", ["test set/"]),
        ("img[1,2].jpg, *.png,", ["img[1,2].jpg", "*.png"]),
        (["*.tmp,*.log", "a"], ["*.tmp", "*.log", "a"]),
        ("a\nb\n", ["a", "b"]),
    ],
)
def test_commas_separate_patterns_and_spaces_do_not(written, patterns):
    assert Input(location="data", exclude=written).exclude == patterns


async def test_chosen_archives_are_unpacked_where_they_lie_and_what_is_left_out_is_never_read(request):
    harness = open_harness(request, "oss")
    stored = {"v1/a.tgz": tar({"./x/1": b"1"}), "b.tar.gz": tar({"2": b"2"}), "labels.csv": b"3"}
    for path, content in {**stored, "notes.txt": b"4", "old/c.tgz": b"5"}.items():
        harness.emulator.bucket().put(f"data/{path}", content)
    harness.emulator.bucket().archive("data/old/c.tgz")
    data = {"location": "oss://demo/data/", "unpack": True, "include": "*gz, *.csv", "exclude": ["old/"]}

    manifest = await harness.whole(harness.describe(LIST, inputs={"data": data}))

    assert listed(harness) == [["2", "labels.csv", "v1/x/1"]] * 2
    assert manifest["run"]["inputs"]["data"]["include"] == ["*gz", "*.csv"]


async def test_a_repeated_run_unpacks_the_archives_as_they_are_now(local):
    local.write({"data/a.tgz": tar({"old": b"1"})})
    run = local.describe(LIST, nodes=1, inputs={"data": {"location": "data", "unpack": True}})
    await local.step("stage", run)
    local.write({"data/a.tgz": tar({"new": b"1"})})

    await local.whole(run.model_copy(update={"generation": "1"}))

    assert listed(local) == [["new"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": True, "exclude": "link"}, r"has 1 file\(s\), too few to shard over 2 nodes"),
        ({"shard": True}, "holds the link 'link', which shards would break"),
        ({"unpack": True}, "has nothing to unpack"),
        ({"include": "*.png"}, "has no files that include and exclude leave"),
    ],
)
async def test_options_that_cannot_work_are_named_before_any_node_exists(local, options, message):
    local.write({"data/a.jpg": "x"})
    (local.folder / "data/link").symlink_to("a.jpg")

    with pytest.raises(ConfigError, match=rf"inputs\.data: .*{message}"):
        await local.step("prepare", local.describe(inputs={"data": {"location": "data", **options}}))
