import re
from importlib import metadata, resources


def test_accelerator_extras_are_ones_that_jax_has():
    wanted = re.findall(r"jax\[(\w+)\]", " ".join(metadata.requires("jaxprob")))
    assert {"cuda12", "cuda13", "tpu"} == set(wanted)
    assert set(wanted) <= set(metadata.metadata("jax").get_all("Provides-Extra"))


def test_type_checkers_are_told_to_read_the_package():
    assert (resources.files("jaxprob") / "py.typed").is_file()
