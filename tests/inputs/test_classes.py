import pytest

from pcam.errors import UserError
from pcam.inputs.classes import ClassJoin, join_classes
from pcam.inputs.names import class_key


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("Alarm_Clock", "alarm clock"),
        ("001.Alarm_Clock", "AlarmClock"),
        ("03_dog", "07-Dog"),
        ("dog", "3 dog"),
        ("01_747", "747"),
        ("7up", "7_Up"),
        ("café", "CAFE\u0301"),
        ("Straße", "STRASSE"),
        ("Кот", "кот"),
        ("01_犬", "犬"),
    ],
)
def test_joined(source, target):
    assert join_classes([source], [target]).index == {target: 0}


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("7up", "up"),
        ("747", "737"),
        ("007", "7"),
        ("1_euro", "2_euro"),
        ("C++", "C"),
        ("1.5_litre", "15_litre"),
        ("1.5_litre", "5_litre"),
        ("-1", "1"),
        ("A-", "A"),
        ("犬", "猫"),
        ("कम", "काम"),
    ],
)
def test_kept_apart(source, target):
    assert join_classes([source], [target]) == ClassJoin({}, [source], [target])


@pytest.mark.parametrize(
    ("source", "target", "index"),
    [
        (["007", "7"], ["7", "007"], {"7": 1, "007": 0}),
        (["007", "7"], ["7", "07"], {"7": 1}),
        (["a", "A"], ["A"], {"A": 1}),
        (["0", "1", "2"], ["002", "000"], {"002": 2, "000": 0}),
        (["1_euro", "2_euro"], ["2 Euro", "5_euro"], {"2 Euro": 1}),
        (["1_euro", "50_cent"], ["2_euro", "50_cent"], {"50_cent": 1}),
        (["1_euro", "2_euro", "3_note"], ["1_euro", "2_euro"], {"1_euro": 0, "2_euro": 1}),
        (["1_cat", "2_dog"], ["1_dog", "2_cat"], {"1_dog": 1, "2_cat": 0}),
    ],
)
def test_numbers(source, target, index):
    assert join_classes(source, target).index == index


def test_one_sided_classes_shift_nothing():
    join = join_classes(["ant", "cat", "dog"], ["Bee", "Dog", "Cat"])
    assert join == ClassJoin({"Dog": 2, "Cat": 1}, ["ant"], ["Bee"])


@pytest.mark.parametrize(("both", "one"), [(["1_euro", "2_euro"], "euro"), (["Dog", "dog"], "DOG")])
def test_ambiguity_names_both(both, one):
    for source, target in [(both, [one]), ([one], both)]:
        with pytest.raises(UserError, match=f"'{both[0]}' and '{both[1]}'"):
            join_classes(source, target)
    assert join_classes(both, [one], {one: both[1]}).index == {one: 1}


def test_mapping():
    mapping = {"parking lot": "parking", "garage": "Parking", "absent": "Beach"}
    join = join_classes(["Beach", "Parking"], ["parking_lot", "garage", "beach"], mapping)
    assert join.index == {"parking_lot": 1, "garage": 1, "beach": 0}
    with pytest.raises(UserError, match="nearest is 'Parking'"):
        join_classes(["Beach", "Parking"], ["lot"], {"lot": "Parkng"})


def test_class_key():
    assert class_key("001.Alarm_Clock") == class_key("AlarmClock") == "alarmclock"
    assert [class_key(name) for name in ("007", "7up", "C++")] == ["007", "7up", "c++"]
