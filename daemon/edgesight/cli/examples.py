"""The examples that end each command's `--help`."""

import click

EXAMPLES = {  # by command; "" is `edgesight` itself
    "": ["demo", "infer garden.jpg", "replay clip.mp4 --label person"],
    "run": ["run -c edgesight.toml"],
    "demo": ["demo", "demo --source /dev/video0 --seconds 0"],
    "infer": [
        "infer garden.jpg",
        "infer -m best.onnx photos/ clip.mp4 --annotate out/",
        "infer rtsp://camera.example/stream > results.jsonl",
    ],
    "check": ["check -c edgesight.toml"],
    "init": ["init -o edgesight.toml"],
    "doctor": ["doctor", "doctor -c edgesight.toml --strict"],
    "inspect": ["inspect best.tflite --try garden.jpg"],
    "bench": ["bench -m ssd-mobilenet-v1 garden.jpg"],
    "profile": ["profile -m ssd-mobilenet-v1 --backend builtin"],
    "models": ["models list", "models fetch yolox-nano"],
    "models list": ["models list --json"],
    "models fetch": ["models fetch yolox-nano"],
    "optimize": ["optimize best.tflite -o faster.tflite --sample photos/"],
    "segment": [
        "segment dog.jpg --point 0.65,0.6 --annotate out/",
        "segment clip.mp4 --find dog --follow --video out.mp4",
    ],
    "replay": [
        "replay clip.mp4 -m yolox-nano --label person --label car",
        "replay clip.mp4 -c edgesight.toml --camera porch --video out.mp4",
    ],
    "teach": ["teach door/ -o door.tflite"],
    "backup": ["backup -c edgesight.toml -o shed.zip --pictures"],
    "restore": ["restore shed.zip -c edgesight.toml"],
    "report": ["report -c edgesight.toml --by hour --since 2026-03-01"],
    "password": ["password -c edgesight.toml"],
}


def add_examples(command: click.Command, name: str) -> None:
    """Add the examples to the help of a command, and of those under it."""
    lines = [f"  edgesight {example}" for example in EXAMPLES[name]]
    heading = "Examples:" if len(lines) > 1 else "Example:"
    command.epilog = "\n".join(["\b", heading, *lines])  # \b keeps click from rewrapping them
    for inner_name, inner in command.commands.items() if isinstance(command, click.Group) else ():
        add_examples(inner, f"{name} {inner_name}")
