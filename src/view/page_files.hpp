// The page's HTML, CSS and scripts, which the build puts into the executable. Each ends in a zero byte.
#pragma once

// NOLINTBEGIN(modernize-avoid-c-arrays): only the assembler knows their lengths
extern "C" __attribute__((visibility("hidden"))) const char stepwatch_page_html[];
extern "C" __attribute__((visibility("hidden"))) const char stepwatch_page_style[];
extern "C" __attribute__((visibility("hidden"))) const char stepwatch_page_script[];
// NOLINTEND(modernize-avoid-c-arrays)
