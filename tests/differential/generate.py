"""A seed's graph: a few blocks in a row, on static or dynamic axes."""

from differential import blocks
from differential.builder import FLOAT, Builder


def generate(seed, respelled=False):
    """The model, and the names of its blocks."""
    g = Builder(seed, respelled)
    batch, g.width, rank = g.pick(["batch", "batch", 2]), g.pick([4, 8]), g.pick([3, 3, 4])
    if rank == 3:
        g.tokens, family = [batch, g.pick(["length", "length", 6])], blocks.TOKENS
        x = g.input("x", FLOAT, [*g.tokens, g.width])
    else:
        sides, family = g.pick([["height", "width"], [6, 8]]), blocks.IMAGES
        x = g.input("x", FLOAT, [batch, g.width, *sides])
    chosen = [g.pick(g.pick([blocks.ANY, family])) for _ in range(g.number(1, 4))]
    heads = g.random.sample(blocks.HEADS, g.pick([0, 0, 1]))
    for block in chosen:
        x = block(g, x, rank)
    for head in heads:
        head(g, x, rank)
    if not heads or g.number(0, 1):
        g.output(x, rank)
    return g.model(keeps_shapes=g.number(0, 1)), [block.__name__ for block in chosen + heads]
