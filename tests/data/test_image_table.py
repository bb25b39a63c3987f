import pytest
import torch

from pcam.data.image_set import ImageSet
from pcam.data.image_table import FOREIGN, NO_LABEL, ImageTable, Role
from pcam.errors import UserError


def images(letters):
    return ImageSet([*letters], [*letters])


@pytest.fixture
def table():
    """The user has called x a cat and y unknown. The source's c has no label."""
    names = ["cat", "dog", None, None, "cat"]
    return ImageTable.of(images("xaycb"), names, images("wxyz"), given={"x", "y"})


def test_each_role_is_a_slice_and_each_row_knows_its_origin(table):
    assert "".join(table.images.paths) == "abxwxyz"
    assert table.roles.tolist() == [Role.SOURCE] * 2 + [Role.GIVEN] + [Role.TARGET] * 4
    assert table.labels.tolist() == [1, 0, 0, NO_LABEL, 0, FOREIGN, NO_LABEL]
    indexed = table.of_labelled(torch.arange(5))
    assert (indexed[table.source_rows].tolist(), indexed[table.given_rows].tolist()) == (
        [1, 4],
        [0],
    )
    assert (table.given_hashes, table.allows_unknown) == (["x", "y"], True)
    assert len(table.without_target().target) == 0


def test_a_guess_sees_no_foreign_image_and_overrules_no_given_label(table):
    asked = []
    found = table.complete(lambda rows: asked.append(rows.tolist()) or torch.ones(3, dtype=int))
    assert (asked, found.tolist()) == ([[0, 1, 3]], [1, 0, FOREIGN, 1])


def test_suspects_are_foreign_only_where_that_is_allowed(table):
    suspects = torch.tensor([True, True, False, False])
    assert table.screened(suspects).target_labels.tolist() == [FOREIGN, 0, FOREIGN, NO_LABEL]
    plain = ImageTable.of(images("ab"), ["cat", "dog"], images("wxyz"))
    assert plain.screened(suspects).adapted_on.tolist() == [0, 1, 2, 3]
    with pytest.raises(UserError, match="Every target image is unknown"):
        ImageTable.of(images("a"), ["cat"], images("w"), unknown=True).screened(suspects[:1])
