"""What an int8 model computes on an x86 CPU without VNNI, worked out on any CPU.

Such a CPU multiplies uint8 activations by int8 weights with `vpmaddubsw`, which adds each two
neighbouring products in 16 bits and clips the sum.
"""
