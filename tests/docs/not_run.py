"""What the manual shows and this test does not run, each with its reason."""

import re

# Patterns for a whole command.
COMMANDS = {
    r"tools/check( --all)?": "it is what runs this test",
    r"meson (setup build|compile -C build)": "tools/check does it",
    r"(ROUNDEL_TEST_\w+=\S+ )?meson test .*": "tools/check runs every test",
    r"meson install -C build": "tests/bindings/outside_test.py installs",
    r"c\+\+ .* docs/examples/(train_after|own_model)\.cpp .*": "outside_test.py builds these so",
    r"mpirun -np \d+ \./(a\.out|tiny .*)": "outside_test.py runs both",
    r"cmake .*build-autoencoder.*": "it takes minutes; outside_test.py compiles the same sources",
    r"mpirun -np \d+ build-autoencoder/autoencoder \S+": "outside_test.py runs it",
    r"(sbatch|srun) .*": "it needs Slurm, which tests/cluster/slurm starts to test these",
    r"printf .* > hosts|roundel run --hostfile .*": "tests/cluster/elastic_test.py has the hosts",
    r"tools/deb( \S+)?": "tests/setup/package_test makes the package",
    r"tools/quickstart.*": "it installs packages; tests/setup/debian and conda prove it",
    r"meson (setup build(-cpu)? -.*|dist .*)": "it leads to a second build; see tests/setup/debian",
    r"(sudo apt install|micromamba) .*": "it installs packages; see tests/setup",
    r"tools/gpu-check.*|tar -xf check\.tar\.xz|roundel-gpu-check/gpu-check": (
        "it needs a GPU; tools/lib/gpu_check tests it on the double, and its bundle"
    ),
    r"mpirun .* --device cuda.*": "it needs GPUs",
    r"tools/benchmark.*": "it needs Horovod, an idle machine and a long time",
    r"pip install \.|mpirun .* python docs/examples/train_ddp\.py": "install_test.py does both",
    r"roundel-horovodrun .*": "tests/bindings/python/horovod_launch_test.py runs it",
    r"hf download .*": "it needs the internet; weights that `train` wrote stand in",
    r"python -c from torchvision\.models .*": "it names the classes of those weights",
}

# Blocks that are neither shell nor C++, by page and language.
BLOCKS = {
    ("architecture.md", "text"): "a diagram",
    ("checkpoints.md", "text"): "the names of files",
    ("scaling.md", "text"): "output",
    ("troubleshooting.md", "text"): "output",
    ("settings.md", "toml"): "tests/train/config/config_test.py gives it to train",
    ("library.md", "ini"): "outside_test.py builds with such a wrap file",
    ("README.md", "python"): "it is the start of docs/examples/train_ddp.py",
    ("language-models.md", "python"): "tests/train/language/transformers_test.py opens both so",
    ("horovod.md", "python"): "tests/bindings/python/horovod_test.py imports it so",
    ("data.md", "python"): "CI lacks the safetensors package, so only its syntax is checked",
}


def is_listed(words):
    return any(re.fullmatch(pattern, " ".join(words), re.S) for pattern in COMMANDS)
