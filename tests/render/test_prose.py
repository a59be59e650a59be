"""Where long sentences are broken."""

from stepprof.render.prose import flow


def lines_of(text, width):
    return [each.plain for each in flow(text, width)]


def test_a_label_does_not_stand_alone():
    assert lines_of("Try: call this one thing first.", 28)[0] == "Try: call this one thing"


def test_a_key_stays_with_its_value():
    assert lines_of('Then pass config={"blocking": True} to it.', 32) == [
        "Then pass",
        'config={"blocking": True} to it.',
    ]
