package main

import (
	"bytes"
	"errors"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const chartWidth = 720

// The colours are from the Okabe-Ito palette, which colour-blind readers can tell apart.
var (
	blue, skyBlue = color.RGBA{0, 114, 178, 255}, color.RGBA{86, 180, 233, 255}
	navy          = color.RGBA{0, 45, 80, 255}
	vermilion     = color.RGBA{213, 94, 0, 255}
)

// errNoRows says that a chart's rows have not all been measured.
var errNoRows = errors.New("some of its rows have no results")

// drawCharts writes each chart whose rows have been measured.
func drawCharts(dir string, res results) (failures error) {
	for _, c := range []struct {
		file   string
		height vg.Length
		panels func(results) ([]*plot.Plot, error)
	}{
		{"service.svg", 400, serviceChart},
		{"lateness.svg", 290, latenessChart},
		{"scale.svg", 290, scaleChart},
	} {
		panels, err := c.panels(res)
		if err == nil {
			err = writeChart(filepath.Join(dir, c.file), c.height, panels)
		}
		if err != nil && !errors.Is(err, errNoRows) {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", c.file, err))
		}
	}
	return failures
}

// serviceChart has a bar for each service workload and number of goroutines.
func serviceChart(res results) ([]*plot.Plot, error) {
	const thickness = 13
	shown := []struct{ workload, label string }{ // from the bottom
		{"round-trip", "Submit and Wait\nover go and a channel"},
		{"submit", "Submit in batches\nover go f()"},
		{"sessions-30s", "Sessions: Keyed.Set\nover a map of timers"},
		{"pair-30s", "Bare Schedule + Stop\nover time.AfterFunc"},
		{"request-30s", "Request timeouts with options\nover time.AfterFunc"},
		{"keepalive-30s", "Keep-alive: Reset\nover Timer.Reset"},
	}
	pl := newPanel("Speed beside the same job written with the standard library", "times as fast; beyond the dashed line the scheduler is ahead", "")
	top := 1.0
	for i, fill := range []color.Color{skyBlue, blue, navy} {
		var ratios plotter.Values
		var figures plotter.XYLabels
		var at point
		for y, s := range shown {
			w := named(s.workload)
			at = w.points[i]
			ratio := res.compare(w, at, w.metrics[0], w.sides[1].name).ratio
			if ratio == 0 {
				return nil, errNoRows
			}
			ratios, top = append(ratios, ratio), max(top, ratio)
			figures.XYs = append(figures.XYs, plotter.XY{X: ratio, Y: float64(y)})
			figures.Labels = append(figures.Labels, fmt.Sprintf("%.1f×", ratio))
		}
		bars, barsErr := plotter.NewBarChart(ratios, thickness)
		labels, labelsErr := plotter.NewLabels(figures)
		if err := errors.Join(barsErr, labelsErr); err != nil {
			return nil, err
		}
		bars.Horizontal, bars.Color, bars.LineStyle.Width, bars.Offset = true, fill, 0, vg.Length(1-i)*(thickness+1)
		labels.Offset = vg.Point{X: 4, Y: bars.Offset - 3}
		for k := range labels.TextStyle {
			labels.TextStyle[k].Font.Variant = "Sans"
		}
		pl.Add(bars, labels)
		pl.Legend.Add(at.heading(), bars)
	}
	level, err := plotter.NewLine(plotter.XYs{{X: 1, Y: -0.5}, {X: 1, Y: float64(len(shown)) - 0.5}})
	if err != nil {
		return nil, err
	}
	level.Color, level.Width, level.Dashes = vermilion, 1.2, []vg.Length{4, 3}
	pl.Add(level)
	var names []string
	for _, s := range shown {
		names = append(names, s.label)
	}
	pl.NominalY(names...)
	pl.Y.Tick.Label.Font.Size = 11
	pl.X.Min, pl.X.Max = 0, 1.1*top
	var ticks plot.ConstantTicks
	for x := 0.0; x < pl.X.Max; x++ {
		ticks = append(ticks, plot.Tick{Value: x, Label: fmt.Sprint(x, "×")})
	}
	pl.X.Tick.Marker = ticks
	return []*plot.Plot{pl}, nil
}

func latenessChart(res results) (panels []*plot.Plot, err error) {
	for i, shown := range []struct{ row, title string }{
		{"idle/500", "In an idle process"},
		{"loaded/500", "Beside a stream of timeouts"},
		{"periodic/100k", "At a million runs a second"},
	} {
		pl := newPanel(shown.title, "lateness", "")
		err := addLines(pl, i == 0, func(side string) (line plotter.XYs) {
			samples := res[shown.row].Sides[side]
			for q := 1; q < curvePoints && samples != nil; q++ {
				var values []float64
				for _, s := range samples {
					values = append(values, s.Curve[q])
				}
				line = append(line, plotter.XY{X: max(1, median(values)), Y: 100 * float64(q) / curvePoints})
			}
			return line
		})
		if err != nil {
			return nil, err
		}
		pl.Y.Min, pl.Y.Max = 0, 100
		panels = append(panels, pl)
	}
	panels[0].Y.Label.Text = "runs that start within that time, %"
	longest := 1e4
	for _, pl := range panels {
		longest = max(longest, pl.X.Max)
	}
	for _, pl := range panels {
		pl.X.Min, pl.X.Max = 1, longest
		logarithmic(&pl.X, func(micros int) string {
			return map[int]string{1: "1 µs", 100: "100 µs", 10_000: "10 ms", million: "1 s"}[micros] + " " // a tick needs a label to get a grid line
		})
	}
	return panels, nil
}

func scaleChart(res results) (panels []*plot.Plot, err error) {
	w, top := named("pending"), 0.0
	for i, m := range w.metrics[:3] {
		pl := newPanel(m.label, "pending tasks", "")
		err := addLines(pl, i == 0, func(side string) (line plotter.XYs) {
			for _, p := range w.points {
				s := res[w.row(p)].summary(side, m)
				if !s.measured {
					return nil
				}
				line = append(line, plotter.XY{X: float64(p.Size), Y: s.median})
			}
			return line
		})
		if err != nil {
			return nil, err
		}
		logarithmic(&pl.X, count)
		panels, top = append(panels, pl), max(top, pl.Y.Max)
	}
	for _, pl := range panels {
		pl.Y.Min, pl.Y.Max = 0, 1.05*top
	}
	return panels, nil
}

// addLines draws our line and that of time.AfterFunc.
func addLines(pl *plot.Plot, legend bool, points func(side string) plotter.XYs) error {
	for _, side := range []string{ours, afterFunc} {
		xys := points(side)
		if xys == nil {
			return errNoRows
		}
		line, err := plotter.NewLine(xys)
		if err != nil {
			return err
		}
		line.Color, line.Width = blue, 2.5
		if side != ours {
			line.Color, line.Width, line.Dashes = vermilion, 2, []vg.Length{6, 3}
		}
		pl.Add(line)
		if legend {
			pl.Legend.Add(side, line)
		}
	}
	return nil
}

func newPanel(title, x, y string) *plot.Plot {
	pl := plot.New()
	pl.Title.Text, pl.X.Label.Text, pl.Y.Label.Text = title, x, y
	for _, style := range []*draw.TextStyle{
		&pl.Title.TextStyle, &pl.X.Label.TextStyle, &pl.Y.Label.TextStyle, &pl.X.Tick.Label, &pl.Y.Tick.Label, &pl.Legend.TextStyle,
	} {
		style.Font.Variant = "Sans"
	}
	pl.Title.Padding, pl.Legend.Padding = 8, 3
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 230}, color.Gray{Y: 230}
	pl.Add(grid)
	return pl
}

func logarithmic(axis *plot.Axis, label func(int) string) {
	axis.Scale = plot.LogScale{}
	axis.Tick.Marker = plot.TickerFunc(func(from, to float64) []plot.Tick {
		ticks := plot.LogTicks{}.Ticks(from, to)
		for i, t := range ticks {
			if !t.IsMinor() {
				ticks[i].Label = label(int(math.Round(t.Value)))
			}
		}
		return ticks
	})
}

// writeChart puts the panels side by side on white, which suits dark pages too, and the legend of
// the first at their right.
func writeChart(path string, height vg.Length, panels []*plot.Plot) error {
	const legendWidth = 108
	svg := vgsvg.New(chartWidth, height)
	canvas := draw.New(svg)
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	legend := panels[0].Legend
	legend.Top, legend.Left = true, true
	legend.Draw(draw.Crop(canvas, chartWidth-legendWidth, 0, 0, -36))
	panels[0].Legend = plot.NewLegend()
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 12, PadTop: 10, PadBottom: 10, PadLeft: 10, PadRight: legendWidth + 12}
	for i, pl := range panels {
		pl.Draw(tiles.At(canvas, i, 0))
	}
	var b bytes.Buffer
	if _, err := svg.WriteTo(&b); err != nil {
		return err
	}
	// Readers without this font get one of the same widths.
	return os.WriteFile(path, bytes.ReplaceAll(b.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,sans-serif")), 0o644)
}
