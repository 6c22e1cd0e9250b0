// The workload of the pprof samples. The compiler inlines average and smooth.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var grids [][]float64

func average(left, right float64) float64 { return (left + right) / (2 + left*1e-9) }

func smooth(values []float64) {
	for i := 1; i < len(values)-1; i++ {
		values[i] = average(values[i-1], values[i+1])
	}
}

//go:noinline
func runCycle(level int) {
	values := make([]float64, 100000*level)
	grids = append(grids, values)
	for sweep := 0; sweep < 40; sweep++ {
		smooth(values)
	}
	if level > 1 {
		runCycle(level - 1)
	}
}

func main() {
	cpuFile, _ := os.Create("cpu.pprof")
	pprof.StartCPUProfile(cpuFile)
	runCycle(4)
	pprof.StopCPUProfile()
	grids = grids[:1:1]
	runtime.GC()
	heapFile, _ := os.Create("heap.pprof")
	pprof.WriteHeapProfile(heapFile)
}
