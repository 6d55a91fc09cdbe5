// The fields that `hello` and the configuration file share.
#pragma once

#include "core/settings.hpp"
#include "wire/fields.hpp"

namespace sw {

std::vector<MetricSpec> decode_metrics(const Field& list);
StatedSettings decode_settings(Fields& fields);

}  // namespace sw
