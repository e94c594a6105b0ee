// The style sheet of the report. Its colours stay apart for readers who confuse red and green.
#pragma once

namespace roundel::tool {

constexpr const char* report_style = R"css(
:root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --ink: #1b2129; --faint: #5d6775;
  --rule: #e2e5ea; --blue: #2f6fd0; --orange: #e07b1a; --green: #1a9a78; --pink: #c9508f;
  --grey: #a9b2bf; }
@media (prefers-color-scheme: dark) { :root { --page: #12161c; --card: #1b212a; --ink: #e6eaf0;
  --faint: #9aa5b4; --rule: #2e3642; --blue: #5b97f0; --orange: #f0a04b; --green: #3cbf9b;
  --pink: #e07ab0; --grey: #647083; } }
* { box-sizing: border-box; margin: 0; }
body { background: var(--page); color: var(--ink); font: 15px/1.45 Inter, system-ui, sans-serif;
  overflow-wrap: anywhere; print-color-adjust: exact; }
main { max-width: 1120px; margin: auto; padding: 24px clamp(10px, 3vw, 24px); }
main, .charts, .tiles { display: grid; gap: 12px; grid-template-columns: minmax(0, 1fr); }
.charts { grid-template-columns: repeat(auto-fit, minmax(min(100%, 420px), 1fr)); }
.tiles { grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); }
h1 { font-size: 24px; line-height: 1.25; }
h2 { font-size: 15px; }
main > header h2 { font-size: 18px; margin-top: 12px; }
section { background: var(--card); border: 1px solid var(--rule); border-radius: 10px;
  padding: 12px 16px; min-width: 0; }
section > header { display: flex; flex-wrap: wrap; justify-content: space-between; gap: 2px 16px;
  align-items: baseline; margin-bottom: 8px; }
.faint, .legend, th { color: var(--faint); font-size: 13px; font-weight: 400; }
.tiles b { display: block; font-size: 22px; font-weight: 600; }
.tiles b span { font-size: 13px; font-weight: 400; }
.verdict { border-left: 5px solid var(--c); }
.tag { background: var(--c); color: var(--card); border-radius: 5px; padding: 0 7px;
  margin-right: 8px; }
.first, .compute { --c: var(--blue); }
.second, .exchange, .limited { --c: var(--orange); }
.data, .unlimited { --c: var(--green); }
.update, .warning { --c: var(--pink); }
.wait, .resumed, .unknown { --c: var(--grey); }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; }
.legend i { display: inline-block; margin-right: 5px; }
.swatch { width: 10px; height: 10px; border-radius: 2px; background: var(--c); }
.stroke { width: 16px; border-top: 2px solid var(--c); vertical-align: middle; }
.stroke.dashed, .stroke.resumed { border-top-style: dashed; }
.plot { height: 200px; padding: 8px 12px 36px 44px; }
svg { display: block; width: 100%; height: 100%; overflow: visible; }
text { fill: var(--faint); font-size: 12px; }
.grid { stroke: var(--rule); shape-rendering: crispEdges; }
.curve { fill: none; stroke: var(--c); stroke-width: 1.75; stroke-linejoin: round;
  stroke-linecap: round; vector-effect: non-scaling-stroke; }
.curve.dashed, .curve.resumed { stroke-dasharray: 4 5; }
.curve.dots { stroke-width: 6; stroke-dasharray: none; }
.area { fill: var(--c); }
.ranks { display: grid; grid-template-columns: fit-content(35%) 1fr max-content; gap: 5px 12px;
  align-items: center; font-size: 13px; font-variant-numeric: tabular-nums; margin-top: 6px; }
.bar { display: flex; height: 16px; }
.bar i { background: var(--c); }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; font-size: 14px; }
th, td { text-align: right; padding: 4px 0 4px 10px; border-bottom: 1px solid var(--rule); }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
tr:last-child td { border: 0; }
summary { cursor: pointer; }
dl { columns: 280px; column-gap: 32px; font-size: 13px; margin-top: 8px; }
dl div { display: flex; justify-content: space-between; gap: 16px; break-inside: avoid; }
dt { color: var(--faint); flex: none; max-width: 60%; }
)css";

}  // namespace roundel::tool
