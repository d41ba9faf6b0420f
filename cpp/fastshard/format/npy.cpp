#include "fastshard/format/npy.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "fastshard/format/foreign.hpp"
#include "fastshard/format/literal.hpp"

namespace fastshard {
namespace {

using detail::Literal;
using Kind = Literal::Kind;

[[noreturn]] void bad_header(std::string_view what) {
  throw FormatError(concat("its header is malformed: ", what, ". Save the file again with numpy.save"));
}

[[noreturn]] void cut_short(std::int64_t size, std::int64_t needed) {
  throw FormatError(concat("it is truncated: it has ", size, " bytes and its header needs ", needed,
                           ". It may be half copied or still being written; copy it again"));
}

[[noreturn]] void not_npy(std::string_view start) {
  if (start.empty()) throw FormatError("it is empty (0 bytes), not a .npy file. Copy it again or remove it");
  if (start.starts_with("version https://git-lfs")) {
    throw FormatError("it is a Git LFS pointer, not the data. Fetch the data with `git lfs pull`");
  }
  if (const Foreign* foreign = foreign_format(start))
    throw FormatError(concat("it is ", foreign->what, ", not a .npy file. ", foreign->remedy));
  if (start.starts_with("<!DOCTYPE") || start.starts_with("<!doctype") || start.starts_with("<html")) {
    throw FormatError("it is a web page, not a .npy file. The download failed; fetch the file again");
  }
  if (start.substr(0, 32).find_first_not_of('\0') == std::string_view::npos) {
    throw FormatError(
        "it starts with zeros, not a .npy header. It may be half copied; copy it again, or give raw_dtype "
        "if it has no header");
  }
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    throw FormatError("it is a pickle, which is never loaded, not a .npy file. Save it with numpy.save");
  }
  const auto is_text = [](char each) {
    return (each >= ' ' && each <= '~') || (each >= '\t' && each <= '\r');
  };
  if (std::ranges::all_of(start, is_text)) {
    throw FormatError(
        "it is text, not a .npy file. Parse it and save the numbers with numpy.save; for its bare bytes, "
        "give "
        "raw_dtype='uint8'");
  }
  throw FormatError(
      "it is not a .npy file: the magic string \\x93NUMPY is missing. If it holds bare numbers, give "
      "raw_dtype and raw_shape, and the length of any header as raw_offset");
}

std::string_view spelled_out(std::string_view code) {
  constexpr std::string_view letters = "?bhilqBHILQefdFDg";
  constexpr std::string_view meanings[] = {"b1", "i1", "i2", "i4", "i8", "i8", "u1",  "u2", "u4",
                                           "u8", "u8", "f2", "f4", "f8", "c8", "c16", "f16"};
  const std::size_t found = code.size() == 1 ? letters.find(code[0]) : std::string_view::npos;
  return found == std::string_view::npos ? code : meanings[found];
}

std::optional<DType> numeric_type(char kind, std::int64_t size) {
  if (kind == 'b') return size == 1 ? std::optional(DType::boolean) : std::nullopt;
  constexpr std::string_view families[] = {"int", "uint", "float", "complex"};
  const std::size_t found = std::string_view("iufc").find(kind);
  return found == std::string_view::npos ? std::nullopt : dtype_named(concat(families[found], size * 8));
}

ArrayInfo parse_type(std::string_view descr) {
  ArrayInfo info;
  std::string_view code = descr;
  info.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  info.dtype = dtype_named(code);
  if (info.dtype) {
    info.item_size = size_of(*info.dtype);
    return info;
  }
  code = spelled_out(code);
  if (code.starts_with('O')) {
    throw FormatError("it holds pickled Python objects, which are never loaded. Save a numeric array");
  }
  const std::string shown(descr.substr(0, 40));
  std::int32_t size = 0;
  if (code.size() < 2) bad_header(concat("unknown type '", shown, "'"));
  const auto [end, error] = std::from_chars(code.data() + 1, code.data() + code.size(), size);
  const char kind = code[0];
  const bool is_time = kind == 'M' || kind == 'm';
  if (error != std::errc() || size < 0 || (end != code.data() + code.size() && !is_time)) {
    bad_header(concat("unknown type '", shown, "'"));
  }
  info.item_size = std::int64_t{size} * (kind == 'U' ? 4 : 1);
  info.dtype = numeric_type(is_time ? 'i' : kind, size);
  if (is_time) info.dates = code.substr(0, 40);
  if (info.dtype) return info;
  if (kind == 'S' || kind == 'U' || kind == 'a') {
    info.problem = concat("it holds strings ('", shown, "'), not numbers. Encode them as integers");
  } else if (kind == 'V' || (kind == 'f' && size == 1)) {
    info.opaque = true;
    info.problem = concat("it holds untyped bytes ('", shown, "'). Name the type with raw_dtype",
                          size == 2 ? ", such as raw_dtype='bfloat16'" : "");
  } else if (kind == 'f' || kind == 'c') {
    info.problem = concat("it holds long doubles ('", shown, "'), which torch lacks. Save them as float64");
  } else {
    bad_header(concat("unknown type '", shown, "'"));
  }
  return info;
}

Shape parse_shape(const Literal& literal) {
  if (literal.kind != Kind::tuple) bad_header("a shape is not a tuple");
  Shape shape;
  for (const Literal& item : literal.items) {
    if (item.kind != Kind::integer || item.number < 0) bad_header("a shape has a negative or odd extent");
    shape.push_back(item.number);
  }
  return shape;
}

void prepend_axes(ArrayInfo& info, const Shape& shape, const Shape& strides) {
  if (shape.size() + info.shape.size() > max_axes) bad_header(concat("more than ", max_axes, " axes"));
  info.shape.insert(info.shape.begin(), shape.begin(), shape.end());
  info.strides.insert(info.strides.begin(), strides.begin(), strides.end());
}

// The arrays within one item of an array, and the item's size.
struct Record {
  std::vector<ArrayInfo> fields;
  std::int64_t size = 0;
};

Record parse_record(const Literal& descr);

void add_field(Record& record, const Literal& field) {
  if (field.kind != Kind::tuple || field.items.size() < 2 || field.items.size() > 3) {
    bad_header("a field is not (name, type) or (name, type, shape)");
  }
  const Literal& label = field.items[0];
  const Literal& name = label.items.size() == 2 ? label.items[1] : label;  // (title, name)
  if (name.kind != Kind::string || name.text.size() > 1024)
    bad_header("a field's name is not a short string");
  Record inner = parse_record(field.items[1]);
  Shape shape;
  if (field.items.size() == 3) {
    const Literal& extents = field.items[2];
    shape = parse_shape(extents.kind == Kind::integer ? Literal{Kind::tuple, 0, {}, {extents}} : extents);
  }
  if (name.text.empty()) inner.fields.clear();  // Padding.
  for (ArrayInfo& info : inner.fields) {
    info.name = info.name.empty() ? name.text : concat(name.text, '.', info.name);
    if (info.name.size() > 1024) bad_header("a nested field's name is over 1024 bytes");
    info.offset += record.size;
    prepend_axes(info, shape, dense_strides(shape, inner.size));
    record.fields.push_back(std::move(info));
  }
  record.size = checked_product(record.size + checked_product(inner.size, element_count(shape)), 1);
}

Record parse_record(const Literal& descr) {
  Record record;
  if (descr.kind == Kind::string) {
    record.fields.push_back(parse_type(descr.text));
    record.size = record.fields[0].item_size;
    return record;
  }
  if (descr.kind != Kind::list) bad_header("'descr' is neither a string nor a list of fields");
  for (const Literal& field : descr.items) add_field(record, field);
  return record;
}

const Literal& entry(const Literal& header, std::string_view key) {
  for (std::size_t i = 0; i < header.items.size(); i += 2) {
    if (header.items[i].text == key) return header.items[i + 1];
  }
  bad_header(concat("the key '", key, "' is missing"));
}

}  // namespace

std::vector<ArrayInfo> parse_npy(const ReadBytes& read, std::int64_t size) {
  const std::string start = read(0, 32);
  if (!start.starts_with(npy_magic) && (start.empty() || !npy_magic.starts_with(start)))
    not_npy(read(0, foreign_magic_bytes));
  if (start.size() < 12) cut_short(size, 12);
  const auto byte = [&](int at) { return std::int64_t{static_cast<unsigned char>(start[at])}; };
  const std::int64_t version = byte(6);
  if (version < 1 || version > 3 || byte(7) != 0) {
    throw FormatError(concat("it has .npy format version ", version, '.', byte(7),
                             ", and 1.0, 2.0 and 3.0 are known. Save it again with numpy.save"));
  }
  const std::int64_t prefix = version == 1 ? 10 : 12;
  const std::int64_t length = byte(8) | byte(9) << 8 | (version == 1 ? 0 : byte(10) << 16 | byte(11) << 24);
  if (length > max_header_bytes) bad_header(concat("it has ", length, " bytes, over the limit of 1 MiB"));
  const std::string text = read(prefix, length);
  if (std::ssize(text) < length) cut_short(size, prefix + length);

  const Literal header = detail::parse_literal(text, version == 3);
  if (header.kind != Kind::dict || header.items.size() != 6) {
    bad_header("it is not a dict of exactly 'descr', 'fortran_order' and 'shape'");
  }
  const Literal& order = entry(header, "fortran_order");
  if (order.kind != Kind::boolean) bad_header("'fortran_order' is not True or False");
  const Shape shape = parse_shape(entry(header, "shape"));
  Record record = parse_record(entry(header, "descr"));
  if (record.fields.empty()) bad_header("its structured type has no named field");
  const Shape strides = dense_strides(shape, record.size, order.number != 0);
  const std::int64_t needed = prefix + length + checked_product(element_count(shape), record.size);
  if (size < needed) cut_short(size, needed);

  std::set<std::string> names;
  for (ArrayInfo& info : record.fields) {
    if (!names.insert(info.name).second) bad_header(concat("two fields are named '", info.name, "'"));
    info.offset += prefix + length;
    info.fortran_order = order.number != 0;
    prepend_axes(info, shape, strides);
  }
  return std::move(record.fields);
}

}  // namespace fastshard
