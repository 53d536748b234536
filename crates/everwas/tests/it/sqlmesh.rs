//! Tests of sqlmesh.
