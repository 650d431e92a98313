// Draws the charts that fan.py encodes, each only when it nears the viewport.
const timeZone = document.currentScript.dataset.zone;
const createDateFormat = (options) => new Intl.DateTimeFormat("en-GB", { timeZone, hourCycle: "h23", ...options });
const timeFormat = createDateFormat({ hour: "2-digit", minute: "2-digit" });
const dayFormat = createDateFormat({ weekday: "short", day: "numeric" });
const loadFormat = new Intl.NumberFormat("en-GB", { maximumSignificantDigits: 4 });
const changeFormat = new Intl.NumberFormat("en-GB", { maximumSignificantDigits: 2, signDisplay: "exceptZero" });
const tickFormat = new Intl.NumberFormat("en-GB", { maximumSignificantDigits: 6, notation: "compact" });
const explainToggle = document.getElementById("explain");

// Returns at most 7 ticks at multiples of 1, 2 or 5 times a power of ten.
function computeTicks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((size) => (high - low) / (size * power) <= 6);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step + 0); // + 0 turns -0 into 0.
}

// Returns the runs of consecutive indices at which a series has a value.
function findRuns(series) {
  const runs = [];
  series.forEach((value, i) => {
    if (value === null) return;
    if (i === 0 || series[i - 1] === null) runs.push([]);
    runs.at(-1).push(i);
  });
  return runs;
}

// Returns the bounds of the y axis, and the limits to draw: those that would not flatten the chart.
function computeExtent(series, limits) {
  const loads = series.flat().filter((load) => load !== null);
  const low = Math.min(...loads), high = Math.max(...loads), span = high - low || Math.abs(high) || 1;
  const visibleLimits = limits.filter(([, , load]) => load > low - span && load < high + span);
  const bounds = [low, high, ...visibleLimits.map(([, , load]) => load)];
  return [Math.min(...bounds) - span / 25, Math.max(...bounds) + span / 25, visibleLimits];
}

// Units and ratings come from the user's files.
const escapeText = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
const drawPath = (name, commands) => `<path class="${name}" d="${commands}"/>`;
const drawText = (x, y, text, anchor = "start", name = "") =>
  `<text class="${name}" x="${x}" y="${y}" text-anchor="${anchor}">${escapeText(text)}</text>`;

function drawChart(container) {
  const covariateLabel = document.getElementById("covariate-label")?.textContent;
  const { peaks = {}, timing, temperature, symbol = "", limits = [], windows = [], ...fan } = JSON.parse(container.dataset.fan);
  const [p05, p25, p50, p75, p95, line, calendar, withWeather] = fan.series.map((codes) =>
    codes.map((code) => (code < 0 ? null : fan.low + code * fan.unit)));
  const isExplained = explainToggle?.checked && calendar.some((load) => load !== null);
  const count = p50.length, width = container.clientWidth || 480, height = container.clientHeight || 220;
  const left = 44, right = width - (timing ? 44 : 6), top = 22, axisY = height - 20;
  const timingY = axisY - (temperature ? 36 : 0), bottom = timingY - (timing ? 26 : 0);
  const [low, high, visibleLimits] = computeExtent(isExplained ? [p50, calendar, withWeather] : [p05, p95, line, ...Object.values(peaks)], limits);
  const edgeX = (i) => Number((left + ((right - left) * i) / count).toFixed(1));
  const x = (i) => edgeX(i + 0.5); // A load is the mean over its interval.
  const timeX = (seconds) => edgeX((seconds - fan.start) / (60 * fan.minutes));
  const y = (load) => Number((bottom - ((bottom - top) * (load - low)) / (high - low)).toFixed(1));
  const getTime = (i) => 1000 * (fan.start + 60 * fan.minutes * i);
  const formatPoints = (series, run, scale = y) => run.map((i) => `${x(i)},${scale(series[i])}`);
  const drawCurve = (name, series, scale) => drawPath(name, findRuns(series).map((run) => `M${formatPoints(series, run, scale)}`).join(""));
  const drawBand = (name, lower, upper) =>
    drawPath(name, findRuns(lower).map((run) => `M${formatPoints(upper, run)},${formatPoints(lower, run).reverse()}Z`).join(""));

  const elements = computeTicks(low, high).map((load) =>
    drawPath(load ? "rule" : "zero", `M${left},${y(load)}H${right}`) + drawText(left - 6, y(load) + 4, tickFormat.format(load), "end"));
  elements.push(drawText(left - 6, 12, symbol, "end"));
  const dayTickFormat = width < 440 ? createDateFormat({ weekday: "short" }) : dayFormat;
  const isSingleDay = count * fan.minutes <= 26 * 60;
  for (let i = 0; i < count; i++) {
    const label = timeFormat.format(getTime(i));
    if (!(isSingleDay ? /^(00|06|12|18):00$/ : /^00:00$/).test(label)) continue;
    elements.push(drawPath("rule", `M${edgeX(i)},${top}V${axisY}`), drawText(edgeX(i), height - 4, isSingleDay ? label : dayTickFormat.format(getTime(i))));
  }
  elements.push(...windows.map(([start, end, grade]) => drawPath(`window grade${grade}`, `M${timeX(start)},${top}H${timeX(end)}V${bottom}H${timeX(start)}Z`)));
  if (isExplained) {
    elements.push(drawBand("weather", calendar, withWeather), drawBand("recent", withWeather, p50), drawCurve("calendar", calendar));
  } else {
    elements.push(drawBand("outer", p05, p95), drawBand("inner", p25, p75), drawCurve("line", line));
  }
  elements.push(drawCurve("median", p50));
  if (timing && !isExplained) {
    const drawBar = (name, from, to) => drawPath(name, `M${right + 14},${y(from)}h20V${y(to)}h-20Z`);
    for (const [label, loads] of Object.entries(peaks)) {
      elements.push(drawBar("outer", loads[0], loads[4]), drawBar("inner", loads[1], loads[3]), drawBar("median", loads[2], loads[2]),
        drawText(right + 24, label === "export" ? y(loads[0]) + 12 : y(loads[4]) - 4, label, "middle"));
    }
    // Full height is at least 250 thousandths, so that a flat distribution gives low bars.
    const fullScale = Math.max(...timing, 250), halfWidth = (0.4 * (right - left)) / count;
    elements.push(drawPath("timing", timing.map((probability, i) =>
      `M${x(i) - halfWidth},${timingY}v${(-24 * probability) / fullScale}h${2 * halfWidth}V${timingY}Z`).join("")));
  }
  if (temperature) {
    const values = temperature.filter((value) => value !== null);
    const coldest = Math.floor(Math.min(...values)), warmest = Math.max(Math.ceil(Math.max(...values)), coldest + 1);
    const scale = (value) => (axisY - 4 - (24 * (value - coldest)) / (warmest - coldest)).toFixed(1);
    elements.push(drawCurve("temperature", temperature, scale), drawText(left - 6, axisY - 20, `${warmest} °C`, "end"), drawText(left - 6, axisY, `${coldest} °C`, "end"));
  }
  const labelled = new Set();
  for (const [start, end, load, rating] of visibleLimits) {
    elements.push(drawPath("limit", `M${timeX(start)},${y(load)}H${timeX(end)}`));
    const key = `${Math.sign(load)} ${rating}`;
    if (!labelled.has(key)) elements.push(drawText(timeX(start) + 3, y(load) - 4, rating, "start", "rating"));
    labelled.add(key);
  }
  container.innerHTML = `<svg viewBox="0 0 ${width} ${height}" role="img" aria-label="Fan chart of load">` +
    `${elements.join("")}<path class="cursor"/><text class="readout" x="${left}" y="12"></text></svg>`;

  const formatReadout = (i) => isExplained && calendar[i] !== null
    ? `calendar ${loadFormat.format(calendar[i])}, ${covariateLabel} ${changeFormat.format(withWeather[i] - calendar[i])}, ` +
      `recent ${changeFormat.format(p50[i] - withWeather[i])}`
    : `${loadFormat.format(p50[i])} ${symbol} (90%: ${loadFormat.format(p05[i])} to ${loadFormat.format(p95[i])})` +
      (timing ? `, peak now ${Math.round(timing[i] / 10)}%` : "");
  const moveCursor = (i) => {
    const hasValue = p50[i] != null;
    container.querySelector(".cursor").setAttribute("d", hasValue ? `M${x(i)},${top}V${axisY}` : "");
    container.querySelector(".readout").textContent = hasValue ? `${timeFormat.format(getTime(i))}: ${formatReadout(i)}` : "";
  };
  const defaultIndex = isExplained ? p50.indexOf(Math.max(...p50)) : -1;
  moveCursor(defaultIndex);
  container.onpointermove = (event) => {
    const pointerX = (event.clientX - container.getBoundingClientRect().left) * (width / container.clientWidth);
    moveCursor(Math.round(((pointerX - left) / (right - left)) * (count - 1)));
  };
  container.onpointerleave = () => moveCursor(defaultIndex);
}

const observer = new IntersectionObserver((entries) => {
  for (const { isIntersecting, target } of entries) if (isIntersecting) drawChart(target.querySelector(".fan"));
}, { rootMargin: "1500px" });
const cards = document.querySelectorAll(".feeder");
const redrawCharts = () => {
  document.querySelector(".toolbar")?.classList.toggle("explaining", Boolean(explainToggle?.checked));
  observer.disconnect();
  cards.forEach((card) => observer.observe(card));
};
redrawCharts();
explainToggle?.addEventListener("change", redrawCharts);
addEventListener("resize", redrawCharts);
addEventListener("beforeprint", () => document.querySelectorAll(".fan").forEach(drawChart));
