// Describes a PyTorch tensor, and finds its stream, without a call into Python.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <array>

namespace sw::python {

/// The start of DLPack 1's table of C functions, which Debian's header is too old to declare.
struct ExchangeTable {
  std::uint32_t major;
  std::uint32_t minor;
  const ExchangeTable* older;
  std::array<void*, 3> not_used_here;
  int (*describe)(void* object, DLTensor* out);
  int (*current_stream)(DLDeviceType type, std::int32_t device, void** out);
};

/// A tensor without a dtype, on no device that stepwatch knows.
inline constexpr DLTensor undescribed{.device = {kDLExtDev, 0}};

/// Null if the tensor type has none that we can use.
inline const ExchangeTable* exchange_table_of(nanobind::handle type) {
  const nanobind::object capsule = nanobind::getattr(type, "__dlpack_c_exchange_api__", nanobind::none());
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  PyErr_Clear();
  while (table != nullptr && table->major != 1) table = table->older;
  return table != nullptr && table->describe != nullptr ? table : nullptr;
}

}  // namespace sw::python
