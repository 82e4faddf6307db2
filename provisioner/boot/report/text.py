"""Puts the samples into words and a chart."""

import re

from provisioner.boot.report.samples import Samples, known

CHART_COLUMNS = 60
LOWEST_BAR = 0x2581  # Unicode has eight bars, from this one upwards.


def chart(samples: Samples) -> "list[str]":
    columns = min(CHART_COLUMNS, len(samples.use))

    def bars(values: "list[float | None]", top: float) -> str:
        edges = [len(values) * column // columns for column in range(columns + 1)]
        parts = [known(values[edges[n] : edges[n + 1]]) for n in range(columns)]
        return "".join(
            chr(LOWEST_BAR + round(7 * sum(part) / len(part) / top)) if part else " "
            for part in parts
        )

    return [
        f"Use    {bars(samples.use, 100)} 0 to 100%",
        f"Memory {bars(samples.memory_gb, samples.total_gb)} 0 to {samples.total_gb:.0f} GB",
    ]


def finding(samples: Samples, steps: "list[tuple[str, int, int]]") -> str:
    seconds = known(samples.idle)
    unit, unit_s = ("minutes", 60) if len(seconds) >= 180 else ("seconds", 1)
    subject, memory = "The GPU was", "Its memory"
    if samples.gpus > 1:
        subject, memory = f"All {samples.gpus} GPUs were", "The fullest one's memory"
    said = f"{subject} idle for {sum(seconds) / unit_s:.0f} of {len(seconds) / unit_s:.0f} {unit}"
    idle_steps = [(sum(known(samples.idle[first:last])), name) for name, first, last in steps]
    idle_s, name = max(idle_steps, default=(0, ""))
    if round(idle_s / unit_s):
        said += f", {idle_s / unit_s:.0f} of them in '{as_text(name)}'"
    peak = round(samples.peak_gb) if samples.peak_gb >= 3 else round(samples.peak_gb, 1)
    return f"{said}. {memory} peaked at {peak:g} of {samples.total_gb:.0f} GB."


def markdown(samples: Samples, steps: "list[tuple[str, int, int]]") -> str:
    lines = ["", "### GPU report", "```", *chart(samples), "```"]
    lines += ["| Step | Minutes | GPU idle | Peak memory |", "|---|--:|--:|--:|"]
    for name, first, last in steps or [("The whole job", 0, len(samples.use))]:
        idle, memory_gb = known(samples.idle[first:last]), known(samples.memory_gb[first:last])
        figures = f"{sum(idle) / len(idle):.0%} | {max(memory_gb):.1f} GB" if idle else "? | ?"
        lines.append(f"| {as_text(name)} | {(last - first) / 60:.1f} | {figures} |")
    return "\n".join([*lines, "", finding(samples, steps), ""])


def as_text(name: str) -> str:
    """Returns a step's name in a form in which no sign acts as Markdown or HTML."""
    return re.sub(r"[^\w ,()/-]|_", lambda sign: f"&#{ord(sign.group())};", name[:100])
