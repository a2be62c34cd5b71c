# Links the package's DLL from the Makevars that configure writes for Windows. The core comes from CORE, a
# library that was built with the same compiler.
include Makevars

%.o: %.cpp
	$(CXX) -std=gnu++17 -O1 $(PKG_CPPFLAGS) $(HEADERS) $(PKG_CXXFLAGS) -c $< -o $@

torchmem.dll: $(filter-out core/% generated/UnifiedSource_core.o generated/kernel_headers.o,$(OBJECTS))
	$(CXX) -shared -static -o $@ $(filter %.o,$^) -Wl,--whole-archive $(CORE) -Wl,--no-whole-archive $(PKG_LIBS) libR.a
