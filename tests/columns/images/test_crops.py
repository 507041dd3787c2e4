import numpy as np
import pytest

from feedmill.columns.images.crops import DRAWS, Cropping

# Of 20,000 draws by torchvision 0.28's RandomResizedCrop.get_params, by width and height: the
# means of top, left, height and width, and their deviations.
TORCHVISION = {
    (500, 375): ([51.9, 108.5, 270.7, 282.5], [50.2, 79.8, 70.1, 85.9]),
    (200, 640): ([235.0, 21.4, 168.6, 157.8], [136.1, 21.5, 44.1, 29.8]),
    (32, 32): ([5.1, 5.2, 21.7, 21.7], [4.8, 4.8, 6.2, 6.2]),
}


def boxes(width, height, scale=(0.08, 1.0), count=4000):
    cropping = Cropping((8, 8), scale=scale)
    found = (cropping.of(DRAWS * image, width, height) for image in range(count))
    return np.array([(r.start, c.start, r.stop - r.start, c.stop - c.start) for r, c, *_ in found])


@pytest.mark.parametrize(("width", "height"), TORCHVISION)
def test_random_crops_are_drawn_as_torchvisions(width, height):
    found, (means, deviations) = boxes(width, height), TORCHVISION[width, height]
    assert np.allclose(found.mean(axis=0), means, atol=0.06 * max(deviations))
    assert np.allclose(found.std(axis=0), deviations, atol=0.06 * max(deviations))


@pytest.mark.parametrize(("width", "height"), [(1, 1), (2, 1), (7, 5), (1, 900), (900, 3)])
def test_a_random_crop_is_within_the_image_and_not_empty(width, height):
    top, left, tall, wide = boxes(width, height, count=300).T
    assert min(top.min(), left.min()) >= 0
    assert min(tall.min(), wide.min()) >= 1
    assert (top + tall).max() <= height
    assert (left + wide).max() <= width


def test_where_no_draw_fits_it_takes_the_middle_at_the_nearest_ratio():
    assert boxes(1000, 30, (0.5, 1), 1).tolist() == [[0, 480, 30, 40]]
    assert boxes(30, 1000, (0.5, 1), 1).tolist() == [[480, 0, 40, 30]]


def test_a_centre_crop_that_is_not_square_covers_its_size():
    assert Cropping((20, 40), 20).of(0, 400, 100)[:2] == ((0, 100, 20), (100, 300, 40))
    assert Cropping((20, 40), 20).of(0, 100, 400)[:2] == ((175, 225, 20), (0, 100, 40))
