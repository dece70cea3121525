// Draws the JSON of data.py. Names reach the page as text nodes only, never as markup.
(() => {
  const part = (name) => document.getElementById(`map-${name}`);
  const data = JSON.parse(part("data").textContent);
  part("still").remove();
  document.getElementById("map").hidden = false;
  const [INK, ORANGE, BLUE, PINK] = ["#222222", "#de8f05", "#0173b2", "#c76bb0"];
  const [x, y] = [{ field: "x" }, { field: "y" }];

  const zoom = new Bokeh.WheelZoomTool({ maintain_focus: false });
  const [across, up] = [0, 1].map(() => new Bokeh.Range1d({ start: 0, end: 1 }));
  const plot = Bokeh.Plotting.figure({
    x_range: across,
    y_range: up,
    x_axis_type: null,
    y_axis_type: null,
    tools: [new Bokeh.PanTool(), zoom],
    active_scroll: zoom,
    toolbar_location: null,
    sizing_mode: "stretch_both",
    min_border: 0,
    outline_line_color: null,
  });
  plot.add_layout(
    new Bokeh.ScaleBar({ range: across, unit: "m", location: "bottom_left", border_line_alpha: 0 }),
  );

  // A missing point breaks a line, so one glyph draws many lines.
  const columns = (points, more = {}) => ({
    x: points.map((point) => (point ? point[0] : NaN)),
    y: points.map((point) => (point ? point[1] : NaN)),
    ...more,
  });
  const layers = {};
  function layer(name, glyph, look) {
    const source = new Bokeh.ColumnDataSource({ name, data: columns([], { size: [] }) });
    plot[glyph]({ x, y, source, ...look });
    layers[name] = source;
  }
  layer("streets", "line", { color: "#cfcfcf", line_width: 1.2 });
  layer("reports", "scatter", { marker: "x", size: 7, color: ORANGE, line_width: 1.5 });
  layer("guesses", "line", { color: BLUE, line_width: 1.5, alpha: 0.6 });
  layer("route", "line", { color: INK, line_width: 2 });
  layer("belief", "scatter", { size: { field: "size" }, color: PINK, alpha: 0.5, line_width: 0 });
  layer("ties", "line", { color: INK, line_dash: "dotted", alpha: 0.7 });
  layer("report", "scatter", { marker: "x", size: 15, color: ORANGE, line_width: 3.5 });
  layer("guess", "scatter", { size: 18, fill_color: null, line_color: BLUE, line_width: 3 });
  layer("vehicle", "scatter", { size: 11, fill_color: INK, line_color: "white" });

  const streets = [];
  for (const steps of data.streets) {
    for (let i = 0, east = 0, north = 0; i < steps.length; i += 2) {
      streets.push([(east += steps[i]), (north += steps[i + 1])]);
    }
    streets.push(null);
  }
  layers.streets.data = columns(streets);

  function chosen() {
    const setting = data.settings[part("setting").selectedIndex];
    const index = part("trip").selectedIndex;
    return { setting, ...setting.trips[index], ...data.trips[index] };
  }
  const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  const distance = (m) => (m < 999.5 ? `${Math.round(m)} m` : `${(m / 1000).toFixed(2)} km`);

  function showStep() {
    const trip = chosen();
    const step = part("time").valueAsNumber;
    const [at, report, guess] = [trip.true[step], trip.reported[step], trip.estimated[step]];
    const [dots, size, belief] = [[], [], trip.belief ? trip.belief[step] : []];
    for (let i = 0; i < belief.length; i += 3) {
      dots.push([at[0] + belief[i], at[1] + belief[i + 1]]);
      size.push(6 + 40 * Math.sqrt(belief[i + 2] / 1000));
    }
    layers.belief.data = columns(dots, { size });
    layers.ties.data = columns([report, at, guess]);
    layers.report.data = columns([report]);
    layers.guess.data = columns([guess]);
    layers.vehicle.data = columns([at]);
    const seconds = Math.round(step * data.interval_s);
    const sent = report ? `the report is ${distance(apart(at, report))} off` : "nothing is sent";
    part("now").textContent =
      `${Math.floor(seconds / 60)} min ${seconds % 60} s into the trip, ${sent}. ` +
      `The attacker's guess is ${distance(apart(at, guess))} off.`;
  }

  function meanError(setting, index) {
    const { estimated } = setting.trips[index];
    const errors = data.trips[index].true.map((at, step) => apart(at, estimated[step]));
    return distance(errors.reduce((sum, error) => sum + error) / errors.length);
  }

  function showTrip() {
    const { setting, ...trip } = chosen();
    layers.route.data = columns(trip.true);
    layers.reports.data = columns(trip.reported);
    layers.guesses.data = columns(trip.estimated);
    part("time").max = trip.true.length - 1;
    part("belief").hidden = !trip.belief;
    // How closely a trip is tracked depends on the setting, so its label follows that.
    for (const [index, option] of [...part("trip").options].entries()) {
      const name = data.trips[index].name.split(":")[0]; // Earlier releases stored a rank too.
      option.text = `${name}: guessed ${meanError(setting, index)} off`;
    }
    const mean = meanError(setting, part("trip").selectedIndex);
    const other = setting.believer && setting.believer !== setting.attack;
    part("about").textContent = [
      trip.cut && "Only the first part of this trip is shown.",
      `Here the best attack tried (${setting.attack}) is ${mean} off on average.`,
      other && `The belief is that of ${setting.believer}.`,
      `${setting.name}${setting.believer}`.includes("†") &&
        "† The attacker is overconfident, so a better one may come much closer.",
      data.credit,
    ]
      .filter(Boolean)
      .join(" ");
    showStep();
  }

  // A metre is as long across as up, whatever the frame's shape.
  function look(east, north, metresAPixel) {
    const { clientWidth, clientHeight } = part("plot");
    const [wide, high] = [clientWidth, clientHeight].map((n) => (Math.max(n, 1) * metresAPixel) / 2);
    across.setv({ start: east - wide, end: east + wide });
    up.setv({ start: north - high, end: north + high });
  }
  function fit() {
    const trip = chosen();
    const points = [...trip.true, ...trip.reported, ...trip.estimated].filter(Boolean);
    const [[west, east], [south, north]] = [0, 1].map((axis) =>
      [Math.min, Math.max].map((end) => end(...points.map((point) => point[axis]))),
    );
    const { clientWidth, clientHeight } = part("plot");
    const spans = [(east - west + 200) / clientWidth, (north - south + 200) / clientHeight];
    if (clientWidth) look((west + east) / 2, (south + north) / 2, 1.1 * Math.max(...spans));
  }
  function zoomBy(factor) {
    const scale = (across.end - across.start) / part("plot").clientWidth;
    look((across.start + across.end) / 2, (up.start + up.end) / 2, scale * factor);
  }

  let timer = null;
  function stepBy(steps) {
    const time = part("time");
    time.value = time.valueAsNumber + steps;
    showStep();
    if (timer && time.value === time.max) playOrPause();
  }
  function playOrPause() {
    const time = part("time");
    if (!timer && time.value === time.max) time.value = 0;
    timer = timer ? clearInterval(timer) : setInterval(stepBy, 400, 1);
    part("play").textContent = timer ? "Pause" : "Play";
  }

  for (const { name } of data.settings) part("setting").add(new Option(name));
  for (const { name } of data.trips) part("trip").add(new Option(name));
  part("setting").onchange = showTrip; // The view and the time stay, to compare settings.
  part("trip").onchange = () => {
    part("time").value = 0;
    showTrip();
    fit();
  };
  part("time").oninput = showStep;
  part("back").onclick = () => stepBy(-1);
  part("on").onclick = () => stepBy(1);
  part("play").onclick = playOrPause;
  part("in").onclick = () => zoomBy(1 / 1.6);
  part("out").onclick = () => zoomBy(1.6);
  part("fit").onclick = fit;
  showTrip();
  fit();
  let width = part("plot").clientWidth;
  new ResizeObserver(() => {
    if (width === part("plot").clientWidth && width) return zoomBy(1);
    width = part("plot").clientWidth;
    fit();
  }).observe(part("plot"));
  Bokeh.Plotting.show(plot, part("plot"));
})();
