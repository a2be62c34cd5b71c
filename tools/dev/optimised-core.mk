# All of the arithmetic is in core/. The rest takes twice as long to optimise, and gains little.
CXX17 := ccache $(CXX17)
CXX17FLAGS += -O0 -g0
core/%.o generated/UnifiedSource_core.o: CXX17FLAGS += -O2
