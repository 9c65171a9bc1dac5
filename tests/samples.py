"""Small models for the tests of policies, folders and revisions."""

from pathlib import Path

from models import model, normal, saved


def dense(inputs="float[n, 32] x", output="y", seed=0, **options):
    text = f"({inputs}) => (float[n, 32] {output}) {{ {output} = MatMul(x, w) }}"
    return model(text, w=normal(32, 32, seed=seed), **options)


def save(proto, path, data=None):
    """With `data`, the weights go to that external file."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if data is None:
        return saved(proto, path)
    (path.parent / data).parent.mkdir(exist_ok=True)
    (path.parent / data).unlink(missing_ok=True)
    weight = proto.graph.initializer[0]
    (path.parent / data).write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value=data)
    path.write_bytes(proto.SerializeToString())
    return path
