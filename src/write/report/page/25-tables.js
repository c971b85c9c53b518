// What the tables of a summary and of a diff have in common.

const TABLE_TITLES = {
  operators: "Operators",
  shapes: "By shape",
  modules: "Modules",
  source_lines: "Source lines",
  kernels: "Kernels",
  kernel_classes: "Kernel classes",
  device_operators: "Operators on the device",
};

const NAME_COLUMNS = [
  { title: "Name", key: "name", kind: "name", say: shortName },
  { title: "Shapes", key: "shapes", kind: "name" },
];

// `columnsOf(rows)` gives the columns after the names.
function totalsTables(document, columnsOf) {
  return Object.entries(TABLE_TITLES).map(([key, title]) => {
    const [rows, leftOut] = [document[key] ?? [], document.rows_left_out[key]];
    const remark = leftOut && `This page leaves out ${sayMany(leftOut, "smaller row")}.`;
    return { title, rows, columns: [...NAME_COLUMNS, ...columnsOf(rows)], remark };
  });
}
