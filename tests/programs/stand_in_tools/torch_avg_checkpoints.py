"""A STAND-IN for RETURNN's tool, which is in no wheel. Like that, it imports nothing of RETURNN."""

import argparse

import torch

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--checkpoints", nargs="+")
    parser.add_argument("--output_path")
    given = parser.parse_args()
    models = [torch.load(path, map_location="cpu")["model"] for path in given.checkpoints]
    torch.save({"model": {key: sum(it[key] for it in models) / len(models) for key in models[0]}}, given.output_path)
