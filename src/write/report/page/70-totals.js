// The tables of operators, modules and kernels.

const UNATTRIBUTED = {
  graph_replay: "replayed from a graph",
  outside_operators: "launched outside all recorded operators",
  no_launch: "no launch is in the profile",
};

function totalsColumns(rows) {
  const isOfHost = rows.some((row) => row.self_us);
  return [
    { title: "Class", key: "class", kind: "word" },
    { title: "Count", key: "count", say: sayCount },
    { title: "Host self", key: "self_us", say: sayUs, weighed: true },
    { title: "Host total", key: "total_us", say: sayUs },
    { title: isOfHost ? "Device self" : "Device", key: "device_us", say: sayUs, weighed: true },
    { title: "Device total", key: "device_total_us", say: sayUs },
    { title: "Mean", value: (row) => (isOfHost ? null : shareOf(row.device_us, row.count)), say: sayUs },
    { title: "FLOP/s", key: "flops_per_s", say: sayRate("FLOP/s") },
    { title: "Bandwidth", key: "bytes_per_s", say: sayRate("B/s") },
  ];
}

addSection("tables", "Tables", "summary", (summary) => {
  const tables = tabbedTables(totalsTables(summary, totalsColumns));
  const whole = sumOf(Object.values(summary.attribution), (part) => part.device_us);
  const remarks = Object.entries(UNATTRIBUTED).map(([key, fate]) => {
    const { kernels, device_us: time } = summary.attribution[key];
    const share = sayShare(shareOf(time, whole));
    return kernels > 0 && note(`${sayMany(kernels, "kernel")}, with ${share} of the time, cannot be attributed to an operator: ${fate}.`);
  });
  return tables && [tables, note("Times are sums over the whole profile."), remarks];
});
