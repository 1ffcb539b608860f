//! The WebSocket server: events out, commands in.
