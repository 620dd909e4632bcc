"""Which runs the page shows when the user names none."""

from agentvm.work.page.selection import last_night

DAY = 24 * 60


def chosen(store, just_collected=()):
    return [record.id for record in last_night(store.records.headings(), just_collected)]


def test_the_last_night_is_shown_however_long_ago_and_the_night_before_is_not(store):
    store.add("before", start=300 - DAY)
    store.add("evening")
    store.add("morning", start=600)
    assert chosen(store) == ["evening", "morning"]


def test_an_old_run_is_shown_if_it_is_unfinished_or_new_or_queued_with_one_that_is_shown(store):
    store.add("old", start=-5 * DAY)
    store.add("waiting", start=-4 * DAY, outcome=None)
    store.add("new", start=-3 * DAY)
    store.add("sibling", start=-2 * DAY, batch="one")
    store.add("last", batch="one")
    assert chosen(store, {"new"}) == ["waiting", "new", "sibling", "last"]


def test_a_run_queued_today_does_not_hide_the_last_night(store):
    store.add("friday")
    store.add("monday", start=3 * DAY, outcome=None)
    assert chosen(store) == ["friday", "monday"]
