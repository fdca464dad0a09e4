import numpy as np
from helpers import smooth
from hypothesis import given
from hypothesis import strategies as st

from recnn_pipelines.data.frame import has_bars, input_shape, usual_aspect
from recnn_pipelines.data.preprocess import ImageSpec

SIDES, MARGINS = st.sampled_from([17, 40, 133]), st.integers(0, 9)


@given(st.integers(0, 99), SIDES, SIDES, MARGINS, MARGINS, st.sampled_from([1, 3.5]))
def test_bars_and_turns_change_the_input_by_a_symmetry_at_most(
    seed, height, width, top, right, aspect
):
    spec, picture = ImageSpec(64, aspect=aspect, trim=True), smooth(seed, height, width) // 2 + 30
    plain = spec.prepare(spec.open(picture))
    for quarters in range(4):
        shot = np.rot90(
            np.pad(picture, ((top, 0), (0, right), (0, 0)), constant_values=9), quarters
        )
        framed = spec.prepare(spec.open(shot))
        assert any(np.array_equal(np.rot90(framed, k), plain) for k in range(4))


def test_a_round_field_has_bars_and_a_thing_on_black_has_none():
    y, x = np.ogrid[-50:50, -75:75]

    def lit(where):
        return [np.where(where[..., None], smooth(0, 100, 150) // 2 + 30, 0)]

    assert has_bars(lit(np.hypot(x, y) < 58))
    assert not has_bars(lit(np.hypot(x, y) < 20))
    assert not has_bars(lit(abs(x - y) < 6))
    assert not has_bars(lit(np.hypot(x, y) < 999))


@given(st.integers(2, 24), st.floats(1.7, 16))
def test_a_strip_keeps_about_its_shape_and_its_pixels(steps, aspect):
    height, width = input_shape(32 * steps, aspect)
    assert width > height and height % 32 == width % 32 == 0
    if steps >= 6:  # Smaller inputs have too few multiples of 32 to choose from.
        assert 0.7 < height * width / (32 * steps) ** 2 < 1.4
        assert 0.7 < width / height / aspect < 1.4


def test_only_a_set_of_strips_gets_their_shape():
    assert usual_aspect([(100, 400), (400, 100), (90, 400), (50, 100)]) == 4
    assert usual_aspect([(100, 400), (100, 100), (100, 110), (100, 500)]) == 1
    assert usual_aspect([(300, 400)] * 4) == 1
