import runpy


def test_the_example_comment_is_what_the_product_writes(fixtures):
    docs = fixtures.parent / "docs"
    comment = runpy.run_path(docs / "build_examples.py")["comment"]()
    stored = (docs / "example-comment.md").read_text("utf-8")
    assert stored == comment, "run `python docs/build_examples.py`"
