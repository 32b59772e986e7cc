#pragma once

/// Marks what libattnops exports; everything else is hidden.
#define ATTNOPS_API __attribute__((visibility("default")))
