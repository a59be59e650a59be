"""How red a box of a flame graph is."""

from stepprof import analyze
from stepprof.render.html.flame import flame_graphs
from stepprof.render.marked_steps import MarkedRanks
from tests.replay import store


def walk(box):
    yield box
    for child in box["children"]:
        yield from walk(child)


def test_a_box_with_too_few_samples_is_not_red(tmp_path):
    graphs = flame_graphs(MarkedRanks(analyze(store.unpack("trainers/huggingface", tmp_path))))
    boxes = [box for graph in graphs if graph["slow"] for box in walk(graph["root"])]
    unsure = [box for box in boxes if not box["texts"]["slow"] and box["slow"] > box["normal"]]
    assert unsure and {box["extra"] for box in unsure} == {0}
    assert max(box["extra"] for box in boxes) > 0.9
