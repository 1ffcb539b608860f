//! Names, prices, declarations and providers.
