"""How the time to compile grows with a model's depth."""

from processes import measured
from trainings import trainings_of


def pass_seconds(config):
    """Of the graph passes, the schedule and the memory plan, in a fresh process."""
    code = f"""if True:
        import json, pathlib, tlflow.config as c, tlflow.training.inspection as i
        plan = i.Inspection.of(c.load_config(pathlib.Path({str(config)!r}), [])).plans[0]
        print(json.dumps({{"nodes": len(plan.function.nodes), "seconds": sum(plan.seconds.values())}}))
    """
    return measured(["-c", code])


def compile_depth():
    print("| Layers | Nodes | Passes, s | Whole compilation, s | Against 4 layers |\n|---|---|---|---|---|")
    seconds = {}
    for layers in (4, 10, 48, 100):
        with trainings_of("gpt", layers=layers) as trainings:
            seconds[layers] = trainings.run(1)["wall"] - trainings.run(1)["wall"]
            passes = pass_seconds(trainings.folder / "config.yaml")
        ratio = seconds[layers] / seconds[4]
        print(f"| {layers} | {passes['nodes']:,} | {passes['seconds']:.2f} | {seconds[layers]:.2f} | {ratio:.2f}x |")
