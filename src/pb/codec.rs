//! A prost codec that limits the number of values in a request before decoding it.
//!
//! Two bytes can decode to a whole struct, so a request's length alone does not bound its memory.

use bytes::Buf;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use prost::{Name, decode_length_delimiter};
use prost_reflect::{Kind, MessageDescriptor};
use tonic::Status;
use tonic::codec::{self, DecodeBuf, Decoder};
use tonic_prost::{ProstDecoder, ProstEncoder};

use super::ErrorReason;
use crate::limits::MAX_REQUEST_VALUES;

/// Encodes `T` and decodes `U`, for both the generated server and the client.
#[derive(Default)]
pub(crate) struct ValueLimitCodec<T, U>(std::marker::PhantomData<(T, U)>);

impl<T: Name + 'static, U: Name + Default + 'static> codec::Codec for ValueLimitCodec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = CountingDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(Default::default())
    }

    fn decoder(&mut self) -> Self::Decoder {
        CountingDecoder(ProstDecoder::default())
    }
}

pub(crate) struct CountingDecoder<U>(ProstDecoder<U>);

impl<U: Name + Default> Decoder for CountingDecoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        // Responses, such as exports, may exceed the limit.
        if U::NAME.ends_with("Request") {
            let descriptor = super::DESCRIPTOR_POOL.get_message_by_name(&U::full_name());
            let mut value_count = 0;
            // tonic buffers a message in one contiguous chunk.
            count_values(
                &descriptor.expect("the descriptor is compiled in"),
                message.chunk(),
                &mut value_count,
            );
            if value_count > MAX_REQUEST_VALUES {
                let text = format!("the message contains more than {MAX_REQUEST_VALUES} values");
                return Err(ErrorReason::TooManyValues.to_status(text, Default::default()));
            }
        }
        self.0.decode(message)
    }
}

/// Recursively adds a message's values to `value_count`. Stops above the limit, and at malformed
/// bytes, which prost then reports. No request type is recursive, so the depth is bounded.
fn count_values(
    descriptor: &MessageDescriptor,
    mut bytes: &[u8],
    value_count: &mut usize,
) -> Option<()> {
    while !bytes.is_empty() && *value_count <= MAX_REQUEST_VALUES {
        *value_count += 1;
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        match (wire_type, descriptor.get_field(number).map(|field| field.kind())) {
            (WireType::LengthDelimited, Some(Kind::Message(inner))) => {
                let length = decode_length_delimiter(&mut bytes).ok()?;
                count_values(&inner, bytes.split_off(..length)?, value_count)?;
            }
            _ => skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?,
        }
    }
    Some(())
}
