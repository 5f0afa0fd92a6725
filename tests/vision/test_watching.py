from types import SimpleNamespace

import pytest
from inspection_parts import parts, write

from covgeo.vision._watching import Arrivals


@pytest.fixture
def arrived(tmp_path, monkeypatch):
    """The names that a watch of `tmp_path` gives when it looks at a given second."""
    arrivals = Arrivals(tmp_path)

    def at(second):
        monkeypatch.setattr(
            "covgeo.vision._watching.time", SimpleNamespace(monotonic=lambda: second)
        )
        return [path.name for path, _ in arrivals.finished()]

    return at


def test_a_whole_file_arrives_once_after_it_has_settled(tmp_path, arrived):
    write(tmp_path, parts(1), "a.png")
    (tmp_path / "b.png.partial").touch()
    assert [arrived(second) for second in (0, 0.2, 0.6, 1, 99)] == [[], [], ["a.png"], [], []]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.tif"])
def test_half_a_file_is_waited_for_then_given_up_and_arrives_again_when_whole(
    tmp_path, arrived, name
):
    content = (file := write(tmp_path, parts(1), name) / name).read_bytes()
    file.write_bytes(content[: len(content) * 3 // 4])
    assert [arrived(second) for second in (0, 4, 6, 7)] == [[], [], [name], []]
    file.write_bytes(content)
    assert [arrived(second) for second in (8, 9)] == [[], [name]]
