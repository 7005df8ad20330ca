//! The provider `faer` as a plugin.

kernweave_provider::export_plugin!(kernweave_libraries::Faer);
