// What changed since an earlier profile.

const toneOfChange = ({ verdict, change_us: change }) =>
  verdict === "noise" || verdict === "same" ? "muted" : change > 0 ? "bad" : "good";

const CHANGE_COLUMNS = [
  { title: "Before", key: "before_us", say: sayUs },
  { title: "After", key: "after_us", say: sayUs },
  { title: "Change", key: "change_us", say: withSign(sayUs), tone: toneOfChange, weighed: true },
  {
    title: "%",
    value: (row) => (row.before_us > 0 ? row.change_us / row.before_us : null),
    say: withSign(sayShare),
    tone: toneOfChange,
  },
  { title: "Noise", key: "noise_us", say: (us) => `±${sayUs(us)}`, tone: () => "muted" },
  { title: "Verdict", value: (row) => (row.verdict === "untested" ? "" : row.verdict), kind: "word", tone: toneOfChange },
];

function conclusion(diff) {
  const [time] = diff.measures;
  const subject = diff.per_step ? "A step" : "The whole profile";
  if (time.verdict === "same") return `${subject} takes the same time.`;
  const size = Math.abs(time.change_us);
  const judgement = {
    noise: ", which is within the noise.",
    changed: ", which is more than the noise.",
    untested: ". Telling change from noise needs two steps or more on each side.",
  }[time.verdict];
  const share = sayShare(shareOf(size, time.before_us));
  return `${subject} takes ${sayUs(size)} (${share}) ${time.change_us > 0 ? "more" : "less"}${judgement}`;
}

addSection("changes", "Changes", "diff", (diff) => {
  const { before, after } = diff;
  const onlyIn = (side, other, title) => {
    const rules = side.findings.filter((rule) => !other.findings.includes(rule));
    return rules.length > 0 && make("p", `${title}: ${rules.join(", ").replaceAll("_", " ")}.`);
  };
  const counts = { title: "Count", key: "after_count", say: (count, row) =>
    count === row.before_count ? sayCount(count) : `${sayCount(row.before_count)} → ${sayCount(count)}` };
  const device = { title: "On device", say: withSign(sayUs),
    value: (row) => ("after_device_us" in row ? row.after_device_us - row.before_device_us : null) };
  const measures = { title: diff.per_step ? "Per step" : "In all", rows: diff.measures,
    columns: [{ title: "Measure", key: "title", kind: "word" }, ...CHANGE_COLUMNS] };
  return [
    make(
      ".card.health",
      { style: { "border-left-color": `var(--${toneOfChange(diff.measures[0])})` } },
      diff.nothing_in_common &&
        make("b.warn", "These profiles have nothing in common: no operator and no kernel is in both."),
      !before.steps !== !after.steps &&
        make("b.warn", "Only one profile has steps, so totals are compared, which may be of different work."),
      make("b", conclusion(diff)),
      onlyIn(before, after, "No longer found"),
      onlyIn(after, before, "Newly found"),
      note(`Before: ${before.name ?? "the earlier profile"} (${before.platform}, ${sayMany(before.steps, "step")}). `,
        data.summary.devices.length > 1 && `The device is ${deviceTitle(data.summary, after)}. `,
        "Operators and modules are compared by self time on the host, kernels by time on the device."),
    ),
    tabbedTables([measures, ...totalsTables(diff, () => [...CHANGE_COLUMNS, device, counts])]),
  ];
});
