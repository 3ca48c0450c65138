from docs.generate import PAGE, updated


def test_the_page_lists_exactly_the_supported_operators():
    assert PAGE.read_text() == updated(PAGE.read_text()), "run `python docs/generate.py`"
