from agentvm.text import printable, tail


def test_what_could_drive_a_terminal_is_dropped():
    assert printable("a\x1b[2J\r\x07\x9b\u202eb\té\n") == "a[2Jb\té\n"


def test_the_tail_is_the_last_lines_cut_short():
    assert tail(b"one\ntwo\n\xff" + b"x" * 999 + b"\n\n", 2) == "two\n\ufffd" + "x" * 299
    assert tail("") == ""
