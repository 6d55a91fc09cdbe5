// `log` itself. It is a plain C function, since its cost is paid at every step: no Python frame and no dictionary.
#pragma once

#include "connection.hpp"

namespace sw::python {

/// `log` for one split. Without a split, it takes each value's split from its name.
nb::object make_log(nb::object connection, std::optional<std::string> split, bool sampled);

}  // namespace sw::python
