package main

import (
	"bytes"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const chartWidth, chartHeight, legendWidth = 720, 291, 112

// colors is the Okabe-Ito palette, which colour-blind readers can tell apart, and two more.
var colors = map[string]color.RGBA{
	ours: {0, 114, 178, 255}, afterFunc: {213, 94, 0, 255}, pooled: {230, 159, 0, 255},
	workQueue: {204, 121, 167, 255}, wheel: {0, 158, 115, 255}, "gocron": {86, 180, 233, 255},
	"go-quartz": {140, 110, 60, 255}, "chrono": {150, 150, 150, 255}, java: {110, 50, 150, 255}, floor: {0, 0, 0, 255},
}

// drawChart writes the chart of a workload, if it has one.
func drawChart(dir string, w workload, res results) error {
	switch w.name {
	case "scale":
		return writeChart(filepath.Join(dir, "scale.svg"), w, scalePanels(w, res))
	case "idle":
		return writeChart(filepath.Join(dir, "lateness.svg"), w, []panel{latenessPanel(res[rowID(w.name, w.sizes[0])])})
	}
	return nil
}

// A panel has a logarithmic x axis and a line for each side.
type panel struct {
	title, x, y string
	label       func(x int) string
	top         float64
	lines       map[string]plotter.XYs
}

func scalePanels(w workload, res results) (panels []panel) {
	top := 0.0
	for _, m := range w.metrics {
		p := panel{title: m.label, x: "pending tasks", label: count, lines: map[string]plotter.XYs{}}
		for _, size := range w.sizes {
			for _, name := range sideNames(w) {
				if s := res[rowID(w.name, size)].summary(name, m.key); s.measured {
					p.lines[name] = append(p.lines[name], plotter.XY{X: float64(size), Y: s.median})
					top = max(top, s.median)
				}
			}
		}
		panels = append(panels, p)
	}
	for i := range panels {
		panels[i].top = 1.05 * top
	}
	return panels
}

func latenessPanel(r row) panel {
	p := panel{
		title: "Lateness in an idle process", x: "distance from the deadline, µs", y: "runs within that distance, %",
		label: strconv.Itoa, top: 100, lines: map[string]plotter.XYs{},
	}
	for name, samples := range r.Sides {
		for i := 1; i < curvePoints; i++ {
			var values []float64
			for _, s := range samples {
				values = append(values, s.Curve[i])
			}
			p.lines[name] = append(p.lines[name], plotter.XY{X: max(1, median(values)), Y: 100 * float64(i) / curvePoints})
		}
	}
	return p
}

// writeChart puts the panels side by side on white, which suits dark pages too, with one legend.
func writeChart(path string, w workload, panels []panel) error {
	svg := vgsvg.New(chartWidth, chartHeight)
	canvas := draw.New(svg)
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	legend := plot.NewLegend()
	legend.Top, legend.Left, legend.Padding = true, true, 4
	legend.TextStyle.Font.Variant, legend.TextStyle.Font.Size = "Sans", 11
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 12, PadTop: 10, PadBottom: 10, PadLeft: 10, PadRight: legendWidth + 12}
	for i, p := range panels {
		pl := p.axes()
		for k, name := range sideNames(w) {
			if p.lines[name] == nil {
				continue
			}
			line, err := plotter.NewLine(p.lines[name])
			if err != nil {
				return err
			}
			line.Color, line.Width = colors[name], 1.5
			switch {
			case name == ours:
				line.Width = 3
			case k > 1:
				line.Dashes = plotutil.Dashes(1 + k%2)
			}
			pl.Add(line)
			if i == 0 {
				legend.Add(name, line)
			}
		}
		pl.Y.Min, pl.Y.Max = 0, p.top
		pl.Draw(tiles.At(canvas, i, 0))
	}
	legend.Draw(draw.Crop(canvas, chartWidth-legendWidth, 0, 0, -30))
	var b bytes.Buffer
	if _, err := svg.WriteTo(&b); err != nil {
		return err
	}
	// Readers without this font get one of the same widths.
	return os.WriteFile(path, bytes.ReplaceAll(b.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,sans-serif")), 0o644)
}

func (p panel) axes() *plot.Plot {
	pl := plot.New()
	pl.Title.Text, pl.X.Label.Text, pl.Y.Label.Text = p.title, p.x, p.y
	for _, style := range []*draw.TextStyle{&pl.Title.TextStyle, &pl.X.Label.TextStyle, &pl.Y.Label.TextStyle, &pl.X.Tick.Label, &pl.Y.Tick.Label} {
		style.Font.Variant = "Sans"
	}
	pl.Title.Padding = vg.Points(6)
	pl.X.Scale = plot.LogScale{}
	pl.X.Tick.Marker = plot.TickerFunc(func(from, to float64) []plot.Tick {
		ticks := plot.LogTicks{}.Ticks(from, to)
		for i, t := range ticks {
			if !t.IsMinor() {
				ticks[i].Label = p.label(int(math.Round(t.Value)))
			}
		}
		return ticks
	})
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	pl.Add(grid)
	return pl
}
