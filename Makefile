# Each target does its own set-up, under .build/. CONTRIBUTING.md describes them.
.PHONY: demo test test-cuda test-install test-sanitize test-platforms lint check tarball bench bench-builds bench-sweep bench-tutorial bench-memory bench-spilling bench-loops traces soak vignettes docs clean
.NOTPARALLEL:

demo test lint check tarball:
	@bash tools/dev/$@.sh

test-cuda test-install test-sanitize test-platforms:
	@bash tools/dev/$(@:test-%=%).sh

bench:
	@bash tools/dev/bench.sh convlstm $(SHAPES)

bench-builds:
	@bash tools/dev/run-r.sh processx inst/bench/builds.R $(SHAPES)

bench-sweep:
	@bash tools/dev/bench.sh sweep

bench-tutorial:
	@bash tools/dev/run-r.sh callr inst/bench/tutorial.R

bench-memory:
	@bash tools/dev/run-r.sh callr inst/bench/memory.R

bench-spilling:
	@bash tools/dev/run-r.sh "" inst/bench/spilling.R $(MODEL)

bench-loops:
	@bash tools/dev/run-r.sh "callr luz" inst/bench/any-loop.R $(LOOPS)

traces:
	@bash tools/dev/run-r.sh "callr luz" tools/dev/record-traces.R $(LOOPS)

soak:
	@bash tools/dev/run-r.sh "" inst/bench/soak.R

vignettes:
	@bash tools/dev/run-r.sh "knitr callr" tools/dev/knit-vignettes.R $(NAMES)

docs:
	@bash -c '. tools/dev/common.sh; use_r; ensure_torch; Rscript tools/dev/write-exports.R'
	@bash tools/dev/run-r.sh roxygen2 -e 'roxygen2::roxygenise(load_code = "source")'

clean:
	./cleanup
	rm -rf .build demo.png
