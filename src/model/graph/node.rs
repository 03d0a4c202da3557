//! Node constructors and attribute accessors.

use super::proto::{Attribute, Node};

// Values of ONNX's `AttributeProto.AttributeType`.
const ATTRIBUTE_TYPE_FLOAT: i32 = 1;
const ATTRIBUTE_TYPE_INT: i32 = 2;
const ATTRIBUTE_TYPE_INTS: i32 = 7;

impl Node {
    /// Creates a node in the standard domain with one output.
    pub fn new(op: &str, inputs: &[&str], output: &str) -> Self {
        Self {
            op: op.into(),
            inputs: inputs.iter().map(|&name| name.into()).collect(),
            outputs: vec![output.into()],
            ..Self::default()
        }
    }

    /// Whether this is the standard operator `op`.
    pub fn is_op(&self, op: &str) -> bool {
        self.op == op && self.domain.is_empty()
    }

    /// The name of input `index`, or an empty string if it is omitted.
    pub fn input(&self, index: usize) -> &str {
        self.inputs.get(index).map_or("", String::as_str)
    }

    /// The name of the first output.
    pub fn output(&self) -> &str {
        self.outputs.first().map_or("", String::as_str)
    }

    pub fn int_attribute(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(Attribute::int)
    }

    /// Returns an empty slice if the attribute is absent.
    pub fn ints_attribute(&self, name: &str) -> &[i64] {
        self.attribute(name).map_or(&[], |attribute| &attribute.ints)
    }

    pub fn float_attribute(&self, name: &str) -> Option<f32> {
        self.attribute(name).map(Attribute::float)
    }

    /// Returns an empty slice if the attribute is absent.
    pub fn string_attribute(&self, name: &str) -> &[u8] {
        self.attribute(name).map_or(&[], Attribute::string)
    }

    /// The number of groups of a convolution.
    pub fn group_count(&self) -> usize {
        self.int_attribute("group").unwrap_or(1) as usize
    }

    /// Sets an integer attribute.
    pub fn with_int(self, name: &str, value: i64) -> Self {
        self.with_attribute(
            name,
            Attribute { kind: ATTRIBUTE_TYPE_INT, int: Some(value), ..Attribute::default() },
        )
    }

    /// Sets a floating-point attribute.
    pub fn with_float(self, name: &str, value: f32) -> Self {
        let kind = ATTRIBUTE_TYPE_FLOAT;
        self.with_attribute(name, Attribute { kind, float: Some(value), ..Attribute::default() })
    }

    /// Sets an integer list attribute.
    pub fn with_ints(self, name: &str, values: &[i64]) -> Self {
        self.with_attribute(
            name,
            Attribute { kind: ATTRIBUTE_TYPE_INTS, ints: values.into(), ..Attribute::default() },
        )
    }

    /// Returns a copy that has only the attributes listed in `names`.
    pub(in crate::model) fn clone_with_attributes(&self, names: &[&str]) -> Self {
        let mut node = self.clone();
        node.attributes.retain(|attribute| names.contains(&attribute.name.as_str()));
        node
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn with_attribute(mut self, name: &str, value: Attribute) -> Self {
        self.attributes.retain(|attribute| attribute.name != name);
        self.attributes.push(Attribute { name: name.into(), ..value });
        self
    }
}
