"""Turns a record into a job summary."""

from collections.abc import Sequence

from provisioner.app.evidence.markdown import message, opening, table, text
from provisioner.app.evidence.record import Record
from provisioner.app.report import format_usd
from provisioner.runtime.clock import format_duration


def summary_of(record: Record) -> str:
    parts = opening(record["mode"], record["seconds"], record["error"])
    remarks = [remark for remark in record["remarks"] if remark not in (record["error"] or "")]
    parts += map(message, remarks)
    if jobs := record.get("jobs"):
        heads = ["Run", "Job", "Label", "Queued for", "Machine", "Result", "USD"]
        parts.append(table(heads, [_job_row(job, record["repository"]) for job in jobs]))
    if machines := record["machines"]:
        heads = ["Machine", "Label", "Type", "Market", "Where", "Online after", "Age"]
        heads += ("USD/hour", "USD so far", "Outcome")
        parts.append(table(heads, list(map(_machine_row, machines))))
        parts.append(_total(machines))
        parts += map(text, gpu_time_lines(record))
        if booted := [machine for machine in machines if machine.get("boot-seconds")]:
            heads = ["Machine", "GPUs found", "Driver", "Boot steps"]
            parts.append(table(heads, list(map(_boot_row, booted))))
        for lines in filter(None, (machine.get("gpu-report") for machine in machines)):
            # An indented block is shown as it is, with the chart's spaces.
            *chart, finding = (" ".join(line.splitlines()) for line in lines)
            parts += ["#### GPU report", "\n".join(f"    {row}" for row in chart), text(finding)]
    elif len(parts) == 1:
        parts.append("No machine was involved.")
    if offers := record["offers"]:
        rows = [
            [
                *(format_duration(offer["after-seconds"]), offer["label"], offer["type"]),
                *(offer["market"], offer["zone"] or offer["subnet"] or offer["region"]),
                offer["answer"],
            ]
            for offer in offers
        ]
        parts.append(table(("Tried at", "Label", "Type", "Market", "Where", "Answer"), rows))
    return "\n\n".join(parts) + "\n\n"


def gpu_time_lines(record: Record) -> list[str]:
    """Returns how well serve used the GPUs that it paid for, or nothing if it paid for none."""
    if record["mode"] != "serve" or not (paid_s := record.get("gpu-seconds-paid")):
        return []
    used_s = record["gpu-seconds-in-jobs"]
    lines = [
        f"{used_s / paid_s:.0%} of the paid GPU time was inside jobs: "
        f"{used_s / 60:.0f} of {paid_s / 60:.0f} GPU-minutes."
    ]
    for saving in record["savings"]:
        saved_s, all_s, usd = (
            saving["saved-seconds"],
            saving["machine-seconds"],
            saving["saved-usd"],
        )
        lines.append(
            f"With 'share: true', {saving['label']!r} would have needed about "
            f"{saved_s / 60:.0f} fewer of its {all_s / 60:.0f} machine-minutes, "
            f"and so saved {saved_s / all_s:.0%}" + (f", or {format_usd(usd)} USD." if usd else ".")
        )
    return lines


def _job_row(job: Record, own: str | None) -> list[str]:
    where = job.get("repository", own)
    run = job["run"] if where == own else f"{job['run']} of {where}"
    machine = job["machine"] and f"{job['machine']} ({job['type']} {job['market']})"
    return [
        *(run, job["name"], job["label"], format_duration(job["queued-seconds"] or 0)),
        machine or job["runner"] or "none",
        job["result"],
        format_usd(job["usd-so-far"]) if machine else "",
    ]


def _machine_row(machine: Record) -> list[str]:
    online_s, cost = machine["seconds-to-online"], machine["usd-so-far"]
    bound = "at most " if machine["at-most"] else ""
    return [
        *(machine["id"], machine["label"] or "", machine["type"], machine["market"]),
        machine["zone"],
        "" if online_s is None else format_duration(online_s),
        bound + format_duration(machine["age-seconds"]),
        format_usd(machine["usd-per-hour"]),
        format_usd(cost) if cost is None else bound + format_usd(cost),
        "; ".join(machine["events"]),
    ]


def _total(machines: Sequence[Record]) -> str:
    costs = [machine["usd-so-far"] for machine in machines]
    unknown = costs.count(None)
    if unknown == len(costs):
        return "**Total so far:** unknown."
    bound = "at most " if any(machine["at-most"] for machine in machines) else ""
    rest = (
        f", without {unknown} of {len(costs)} machines, whose price is unknown" if unknown else ""
    )
    return f"**Total so far:** {bound}{format_usd(sum(filter(None, costs)))} USD{rest}."


def _boot_row(machine: Record) -> list[str]:
    steps = ", ".join(f"{name} {took_s:.1f}s" for name, took_s in machine["boot-seconds"].items())
    return [machine["id"], machine["gpus"] or "", machine["driver"] or "", steps]
