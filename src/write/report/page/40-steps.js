// How the host and the devices spent the steps, and the critical path.

const STALLS = [
  ["data_loading", "data loading", "amber"],
  ["synchronisation", "synchronisation", "red"],
  ["garbage_collection", "garbage collection", "pink"],
  ["compilation", "compilation", "green"],
  ["graph_capture", "capturing graphs", "green"],
  ["host_communication", "communication on the host", "purple"],
  ["backward_thread", "waiting for backward", "teal"],
  ["other_threads", "waiting for a thread", "sky"],
];
const IDLE_CAUSES = [
  ...STALLS,
  ["host_late", "host late", "slate"],
  ["queued", "launched, not yet started", "sky"],
  ["unknown", "cause not recorded", "mist"],
];
const HOST_PARTS = [
  ["operators", "in operators", "blue"],
  ...STALLS,
  ["moving_records", "moving device records", "slate"],
  ["outside_operators", "outside operators", "mist"],
  ["operators_not_recorded", "operators not recorded (light mode)", "sky"],
];
const BUSY_PARTS = [
  ["computing", "computing", "blue"],
  ["exposed_communication", "exposed communication", "purple"],
  ["copies", "copies", "teal"],
];
const PATH_PARTS = [
  ["host", "host", "slate"],
  ["computing", "computing", "blue"],
  ["communication", "communication", "purple"],
  ["copies", "copies", "teal"],
  ["waiting", "between tasks", "mist"],
  ["earlier_step", "an earlier step's work", "sky"],
];

function partsOf(kinds, times, prefix = "") {
  return kinds.map(([key, title, colour]) => ({ title: prefix + title, colour, amount: times[`${key}_us`] }));
}

const hostParts = (time) => partsOf(HOST_PARTS, time);
const deviceParts = (time) => [...partsOf(BUSY_PARTS, time), ...partsOf(IDLE_CAUSES, time.idle_causes, "idle: ")];

function stepChart(views, count) {
  const HEIGHT = 190;
  let [view, slot] = [views[0], 1];
  const totalOf = (step) => sumOf(view.parts(step), (part) => part.amount);
  const canvas = chart("The time of each step", () => HEIGHT, (context, width) => {
    const most = view.steps.reduce((largest, step) => Math.max(largest, totalOf(step)), 0);
    const yOf = paintLevels(context, width, HEIGHT - 22, most, sayUs);
    const colours = view.parts(view.steps[0]).map((part) => cssValue(part.colour));
    const muted = cssValue("muted");
    slot = (width - AXIS_WIDTH) / view.steps.length;
    const breadth = Math.min(slot > 4 ? slot * 0.72 : slot, 72);
    context.textAlign = "center";
    view.steps.forEach((step, at) => {
      const middle = AXIS_WIDTH + (at + 0.5) * slot;
      let below = 0;
      view.parts(step).forEach(({ amount }, kind) => {
        context.fillStyle = colours[kind];
        context.fillRect(middle - breadth / 2, yOf(below + amount), breadth, yOf(below) - yOf(below + amount));
        below += amount;
      });
      context.fillStyle = muted;
      if (at % Math.ceil(48 / slot) === 0) context.fillText(step.step, middle, HEIGHT - 9);
    });
  });
  addTooltip(canvas, (event) => {
    const step = view.steps[Math.floor((event.offsetX - AXIS_WIDTH) / slot)];
    if (!step) return null;
    const lines = view.parts(step).filter((part) => part.amount).map((part) => `${part.title}: ${sayUs(part.amount)}`);
    return [`Step ${step.step}: ${sayUs(totalOf(step))}`, lines.join("\n")];
  });
  const chooser = tabs(views, (chosen) => {
    view = chosen;
    canvas.repaint();
  });
  const listed = view.steps.length;
  return make(".card", chooser, canvas, listed < count && note(`These are the first ${listed} of ${sayCount(count)} steps.`));
}

function deviceRemarks(device) {
  return [
    device.outside_steps_us > 0 && note(`Kernels outside these steps ran for ${sayUs(device.outside_steps_us)} more.`),
  ];
}

addSection("steps", data.summary?.step_time ? "Steps" : "Time", "summary", (summary) => {
  const { host, step_time: time } = summary;
  const perStep = (us) => sayUs(us / periodCount(summary));
  const card = (title, parts, remarks) =>
    make(".card", make("h3", title, time && make("span.muted", ", per step")), stackedBar(parts, perStep), remarks);
  const rest = (title, known) => ({ title, colour: "muted", amount: Math.max(0, wholeTime(summary) - known) });
  const devices = summary.devices.toSorted((a, b) => b.is_busiest - a.is_busiest);
  const backlog = host && wholeTime(summary) < 0.999 * host.duration_us &&
    note(`These are shares of the thread's own ${perStep(host.duration_us)}. It began while the device still did earlier work.`);
  const cards = [
    ...devices.map((device) =>
      card(deviceTitle(device), [...deviceParts(device), rest(unwatchedTitle(summary), deviceWhole(device))],
        deviceRemarks(device))),
    ...(host ? [card("Main thread", [...hostParts(host), rest("ahead of the device", host.duration_us)], backlog)] : []),
  ];
  if (!cards.length) return null;
  const views = [
    ...devices.map((device) => ({ title: deviceTitle(device), steps: device.steps, parts: deviceParts })),
    ...(host ? [{ title: "Main thread", steps: summary.steps, parts: hostParts }] : []),
  ];
  return [
    make(".columns", cards),
    time?.count > 1 && stepChart(views, time.count),
    time?.count > 1 && note(`Median ${sayUs(time.median_us)}, mean ${sayUs(time.mean_us)}, deviation ${sayUs(time.deviation_us)}.`),
    time && stepRemarks(time),
    time?.omits_unfinished_step && note("An unfinished last step is left out."),
    time?.omitted_steps.length > 0 &&
      note(`The figures leave out ${sayMany(time.omitted_steps.length, "step")}, the first being ${time.omitted_steps[0]}: ` +
        "device records were moved just before, or are missing."),
    !time && note("No steps are marked, so these times are totals. To mark steps, give the profiler a schedule, and call its step() after each one."),
    !devices.length && summary.profile.platform !== "cpu" && note("No kernel was recorded on any device."),
  ];
});

addSection("path", "Critical path", "summary", ({ critical_path: path }) => {
  if (!path) return null;
  const parts = partsOf(PATH_PARTS, path);
  const isMixed = data.summary.devices.length > 0 || parts.filter((part) => part.amount).length > 1;
  const figure = (row) =>
    [isMixed && make("span.muted", `${row.kind} `), `${sayUs(row.time_us)} · ${sayShare(shareOf(row.time_us, path.duration_us))}`];
  const subject = path.step === null ? "the profile" : `step ${path.step}`;
  return make(
    ".card",
    make("h3", `The chain of work that decided when ${subject} ended`, make("span.muted", `, ${sayUs(path.duration_us)}`)),
    isMixed && stackedBar(parts, sayUs),
    make("", path.contributors.slice(0, 6).map((row) => placeLine(row, figure(row)))),
    path.unknowns.map((text) => note(text)),
  );
});
